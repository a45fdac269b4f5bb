#include "syzencoder/syz/encoding.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/utf8.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>

const char *encoding_of_mark(const char *bytes, size_t size)
{
    /* With two NULs more, the second is UTF-32's. */
    if (size < 2 || (size >= 4 && memcmp(bytes, "\xff\xfe\0\0", 4) == 0))
        return NULL;
    if (memcmp(bytes, "\xfe\xff", 2) == 0)
        return "UTF-16BE";
    return memcmp(bytes, "\xff\xfe", 2) == 0 ? "UTF-16LE" : NULL;
}

bool encoding_decode(struct buffer *out, const char *encoding, const char *bytes, size_t size,
                     bool is_last, size_t *used, struct error *err)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    char *next = (char *)bytes;

    if ((intptr_t)converter == -1)
        return error_from_errno(err, "cannot convert from UTF-16");
    while (size > 0) {
        char chunk[4 * KIB], *end = chunk;
        size_t room = sizeof chunk;
        int failure = iconv(converter, &next, &size, &end, &room) == (size_t)-1 ? errno : 0;

        buffer_append(out, chunk, sizeof chunk - room);
        if (failure == EINVAL && !is_last)
            break;
        if (failure != 0 && failure != E2BIG) {
            buffer_puts(out, UTF8_REPLACEMENT);
            next += min_size(size, 2);
            size -= min_size(size, 2);
        }
    }
    iconv_close(converter);
    *used += (size_t)(next - bytes);
    return buffer_check(out, err);
}
