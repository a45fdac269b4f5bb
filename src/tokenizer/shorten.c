#include "shorten.h"

#include "syzencoder/base/utf8.h"

#include <string.h>

enum { LONGEST_REPEAT = 32, LONGEST_BARE_HEX = 8 };

/* Each of these returns how many bytes it kept. */

static size_t cut_repeats(char *out, const char *text, size_t size)
{
    uint32_t previous = UTF8_INVALID;
    size_t kept = 0;

    for (size_t at = 0, run = 0, length; at < size; at += length) {
        uint32_t character;

        length = utf8_decode(text + at, size - at, &character);
        run = character == previous && character != UTF8_INVALID ? run + 1 : 1;
        previous = character;
        if (run <= LONGEST_REPEAT) {
            memcpy(out + kept, text + at, length);
            kept += length;
        }
    }
    return kept;
}

static bool is_hex_digit(char c)
{
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f') || (c >= 'A' && c <= 'F');
}

static size_t cut_bare_hex(char *text, size_t size)
{
    bool follows_x = false;
    size_t kept = 0;

    for (size_t at = 0, run = 0; at < size; at++) {
        run = is_hex_digit(text[at]) ? run + 1 : 0;
        if (run == 0)
            follows_x = text[at] == 'x' || text[at] == 'X';
        if (follows_x || run <= LONGEST_BARE_HEX)
            text[kept++] = text[at];
    }
    return kept;
}

bool shorten_runs(struct buffer *out, const char *text, size_t size, struct error *err)
{
    buffer_truncate(out, 0);

    char *room = buffer_extend(out, size);
    if (room)
        buffer_truncate(out, cut_bare_hex(room, cut_repeats(room, text, size)));
    return buffer_check(out, err);
}
