#include "syzencoder/base/utf8.h"

#include <string.h>

size_t utf8_decode(const char *text, size_t size, uint32_t *code_point)
{
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned lead = bytes[0];

    *code_point = lead < 0x80 ? lead : UTF8_INVALID;
    if (lead < 0xc2 || lead > 0xf4)
        return 1;

    size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    uint32_t value = lead & (0x7fU >> length);
    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;

    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf) {
        if (i == size || bytes[i] < low || bytes[i] > high)
            return i;
        value = value << 6 | (bytes[i] & 0x3f);
    }
    *code_point = value;
    return length;
}

size_t utf8_valid_prefix(const char *text, size_t size)
{
    size_t at = 0;

    while (at < size) {
        uint32_t code_point;
        size_t length = utf8_decode(text + at, size - at, &code_point);

        if (code_point == UTF8_INVALID)
            break;
        at += length;
    }
    return at;
}

bool utf8_is_valid(const char *text, size_t size)
{
    return utf8_valid_prefix(text, size) == size;
}

size_t utf8_mark_size(const char *text, size_t size)
{
    return size >= 3 && memcmp(text, UTF8_BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
}

void utf8_append_lossy(struct buffer *out, const char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        size_t valid = utf8_valid_prefix(text + at, size - at);
        uint32_t invalid;

        buffer_append(out, text + at, valid);
        at += valid;
        if (at < size) {
            buffer_puts(out, UTF8_REPLACEMENT);
            at += utf8_decode(text + at, size - at, &invalid);
        }
    }
}

/* With the no-break, zero-width and ideographic spaces, and a byte order mark. */
static bool is_blank(uint32_t c)
{
    return c == ' ' || (c >= '\t' && c <= '\r') || c == 0xa0 || (c >= 0x2000 && c <= 0x200b) ||
           c == 0x202f || c == 0x3000 || c == 0xfeff;
}

struct span utf8_trim(const char *text)
{
    struct span kept = {0, 0};

    for (size_t at = 0, size = strlen(text), length; at < size; at += length) {
        uint32_t c;

        length = utf8_decode(text + at, size - at, &c);
        if (!is_blank(c))
            kept = (struct span){kept.end > 0 ? kept.start : at, at + length};
    }
    return kept;
}
