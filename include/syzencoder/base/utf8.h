#pragma once

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/span.h"

#include <stdint.h>

#define UTF8_BYTE_ORDER_MARK "\xef\xbb\xbf"
#define UTF8_REPLACEMENT     "\xef\xbf\xbd"
#define UTF8_INVALID         UINT32_MAX

/*
 * Reads the character that starts `text` (`size` > 0) and returns how many bytes it took. Bytes
 * that are no character give UTF8_INVALID, and are taken in the runs that Unicode replaces with one
 * U+FFFD.
 */
size_t utf8_decode(const char *text, size_t size, uint32_t *code_point);

/* How many bytes come before the first that is not UTF-8. */
size_t utf8_valid_prefix(const char *text, size_t size);

bool utf8_is_valid(const char *text, size_t size);

static inline bool utf8_is_continuation(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* Whether a decoded character could drive a terminal: a control, or no character at all. */
static inline bool utf8_is_unsafe(uint32_t code_point)
{
    return code_point < ' ' || (code_point >= 0x7f && code_point < 0xa0) ||
           code_point == UTF8_INVALID;
}

/* 3 if `text` starts with a byte-order mark, else 0. */
size_t utf8_mark_size(const char *text, size_t size);

/* Appends `text` with U+FFFD in place of whatever is not UTF-8. */
void utf8_append_lossy(struct buffer *out, const char *text, size_t size);

/* All of a text but the blanks at its ends. */
struct span utf8_trim(const char *text);
