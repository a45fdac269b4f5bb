/* Undoes a mail's transfer encoding, part by part. All other lines stay, and so do the headers. */
#include "site_readers.h"

#include <ctype.h>
#include <nettle/base16.h>
#include <nettle/base64.h>
#include <strings.h>

#define ENCODING_HEADER "Content-Transfer-Encoding:"
#define BASE64_LETTERS  "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/= "

static bool has_start(const char *line, const char *start)
{
    return strncasecmp(line, start, strlen(start)) == 0;
}

static bool announces(const char *line, const char *encoding)
{
    if (!has_start(line, ENCODING_HEADER))
        return false;
    line += strlen(ENCODING_HEADER);
    return has_start(line + strspn(line, " \t"), encoding);
}

/*
 * A part ends at a boundary, or at the next mail of an mbox, whose first line ends in a year. It
 * may hold a whole file of git format-patch, which has such a line with the year 2001.
 */
static bool ends_part(const char *line)
{
    const char *end = strchr(line, '\n');

    if (starts_with(line, "From "))
        return end[-5] == ' ' && strspn(end - 4, "0123456789") == 4 &&
               !starts_with(end - 4, "2001");
    return (starts_with(line, "--") && has_start(end + 1, "Content-")) || announces(line, "base64");
}

/* Both return the line after the part. */
static const char *decode_quoted(struct buffer *out, const char *line)
{
    for (bool is_joined = false; *line && (is_joined || !ends_part(line));) {
        const char *end = strchr(line, '\n');

        is_joined = end > line && end[-1] == '=';
        for (const char *at = line; at < end - is_joined; at++) {
            uint8_t byte = (uint8_t)*at;
            struct base16_decode_ctx decoder;

            if (*at == '=' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
                base16_decode_init(&decoder);
                base16_decode_single(&decoder, &byte, *++at);
                base16_decode_single(&decoder, &byte, *++at);
            }
            buffer_append(out, &byte, 1);
        }
        buffer_puts(out, is_joined ? "" : "\n");
        line = end + 1;
    }
    return line;
}

static const char *decode_base64(struct buffer *out, const char *line)
{
    struct base64_decode_ctx decoder;
    uint8_t byte;

    base64_decode_init(&decoder);
    for (; line[strspn(line, BASE64_LETTERS)] == '\n' && !ends_part(line); line++) {
        for (; *line != '\n'; line++) {
            if (base64_decode_single(&decoder, &byte, *line) > 0)
                buffer_append(out, &byte, 1);
        }
    }
    return line;
}

bool mail_decode(struct buffer *out, const char *text, struct error *err)
{
    const char *(*decode)(struct buffer *, const char *) = NULL;
    struct buffer part = {0};

    buffer_puts(out, "");
    for (const char *line = text, *next; *line; line = next) {
        next = next_line(line);
        buffer_append(out, line, (size_t)(next - line));
        if (announces(line, "base64")) {
            decode = decode_base64;
        } else if (announces(line, "quoted-printable")) {
            decode = decode_quoted;
        } else if (*line == '\n' && decode) {
            buffer_truncate(&part, 0);
            next = decode(&part, next);
            decode = NULL;
            for (size_t at = 0, size; at < part.size; at += size + 1) {
                const char *feed = memchr(part.data + at, '\n', part.size - at);

                size = feed ? (size_t)(feed - part.data) - at : part.size - at;
                text_append_line(out, part.data + at, size);
            }
        }
    }

    bool ok = buffer_check(&part, err) && buffer_check(out, err);
    buffer_release(&part);
    return ok;
}
