/* UTF-16, which Windows editors and PowerShell's redirection write. */
#pragma once

#include "syzencoder/base/buffer.h"

#include <stdint.h>

enum encoding { ENCODING_BYTES, ENCODING_UTF16_LITTLE, ENCODING_UTF16_BIG };

/* UTF-16 starts with a byte-order mark, or with two ASCII characters. */
enum encoding encoding_detect(const char *bytes, size_t size);

/* The offset of the first LF, or `size`. `bytes` starts with a whole code unit. */
size_t encoding_find_line_end(enum encoding encoding, const char *bytes, size_t size);

size_t encoding_unit_size(enum encoding encoding);

/* Replaces the contents of `out`. UTF-16 becomes UTF-8, with U+FFFD for each bad code unit. */
bool encoding_decode(struct buffer *out, enum encoding encoding, const char *bytes, size_t size,
                     struct error *err);

/* For each byte of `decoded`, and its end, where that character starts in the `size` of UTF-16. */
uint32_t *encoding_utf16_offsets(const struct buffer *decoded, size_t size, struct error *err);
