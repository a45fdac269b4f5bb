#include "syzencoder/syz/encoding.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>

static unsigned unit_at(enum encoding encoding, const char *bytes)
{
    unsigned first = (unsigned char)bytes[0], second = (unsigned char)bytes[1];

    return encoding == ENCODING_UTF16_BIG ? first << 8 | second : second << 8 | first;
}

static bool is_ascii_text(unsigned unit)
{
    return unit >= '\t' && unit <= '~';
}

static bool starts_as(enum encoding encoding, const char *bytes, size_t size)
{
    return (size >= 2 && unit_at(encoding, bytes) == 0xfeff) ||
           (size >= 4 && is_ascii_text(unit_at(encoding, bytes)) &&
            is_ascii_text(unit_at(encoding, bytes + 2)));
}

enum encoding encoding_detect(const char *bytes, size_t size)
{
    if (starts_as(ENCODING_UTF16_LITTLE, bytes, size))
        return ENCODING_UTF16_LITTLE;
    return starts_as(ENCODING_UTF16_BIG, bytes, size) ? ENCODING_UTF16_BIG : ENCODING_BYTES;
}

size_t encoding_find_line_end(enum encoding encoding, const char *bytes, size_t size)
{
    if (encoding == ENCODING_BYTES) {
        const char *feed = memchr(bytes, '\n', size);

        return feed ? (size_t)(feed - bytes) : size;
    }
    for (size_t at = 0; at + 2 <= size; at += 2) {
        if (unit_at(encoding, bytes + at) == '\n')
            return at;
    }
    return size;
}

size_t encoding_unit_size(enum encoding encoding)
{
    return encoding == ENCODING_BYTES ? 1 : 2;
}

static void convert(struct buffer *out, iconv_t converter, char *bytes, size_t size)
{
    while (size > 0) {
        char chunk[4 * KIB], *end = chunk;
        size_t room = sizeof chunk;
        bool stuck = iconv(converter, &bytes, &size, &end, &room) == (size_t)-1 && errno != E2BIG;

        buffer_append(out, chunk, sizeof chunk - room);
        if (stuck) {
            size_t bad = min_size(size, 2);

            buffer_puts(out, UTF8_REPLACEMENT);
            bytes += bad;
            size -= bad;
        }
    }
}

bool encoding_decode(struct buffer *out, enum encoding encoding, const char *bytes, size_t size,
                     struct error *err)
{
    buffer_truncate(out, 0);
    buffer_append(out, bytes, encoding == ENCODING_BYTES ? size : 0);
    if (encoding != ENCODING_BYTES) {
        iconv_t converter =
            iconv_open("UTF-8", encoding == ENCODING_UTF16_BIG ? "UTF-16BE" : "UTF-16LE");

        if ((intptr_t)converter == -1)
            return error_from_errno(err, "cannot convert from UTF-16");
        convert(out, converter, (char *)bytes, size);
        iconv_close(converter);
    }
    return buffer_check(out, err);
}

uint32_t *encoding_utf16_offsets(const struct buffer *decoded, size_t size, struct error *err)
{
    if (size > UINT32_MAX) {
        error_set(err, ERROR_TOO_LARGE, "the text is larger than 4 GiB");
        return NULL;
    }

    uint32_t *offsets = memory_new(decoded->size + 1, sizeof *offsets, err);
    if (!offsets)
        return NULL;
    for (size_t at = 0, origin = 0; at < decoded->size;) {
        uint32_t c;

        for (size_t left = utf8_decode(decoded->data + at, decoded->size - at, &c); left > 0;
             left--)
            offsets[at++] = (uint32_t)origin;
        origin += c > 0xffff ? 4 : 2;
    }
    offsets[decoded->size] = (uint32_t)size;
    return offsets;
}
