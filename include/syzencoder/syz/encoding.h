/* UTF-16, which Windows editors and PowerShell's redirection write. All else is taken as UTF-8. */
#pragma once

#include "syzencoder/base/buffer.h"

/* iconv's name for the UTF-16 whose byte-order mark starts the bytes, or NULL. */
const char *encoding_of_mark(const char *bytes, size_t size);

/*
 * Appends the bytes in UTF-8, with U+FFFD for each bad code unit, and adds their number to `*used`.
 * Unless they are the last, a character that is cut short is left for the next call.
 */
bool encoding_decode(struct buffer *out, const char *encoding, const char *bytes, size_t size,
                     bool is_last, size_t *used, struct error *err);
