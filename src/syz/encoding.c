#include "syzencoder/syz/encoding.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/utf8.h"

#include <errno.h>
#include <iconv.h>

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

    size_t room = divide_up(size, 2) * 3; /* a code unit becomes at most three bytes */
    char *end = buffer_extend(out, room);

    while (end && iconv(converter, &next, &size, &end, &room) == (size_t)-1 &&
           (errno != EINVAL || is_last)) {
        end = mempcpy(end, UTF8_REPLACEMENT, 3);
        room -= 3;
        next += min_size(size, 2);
        size -= min_size(size, 2);
    }
    buffer_truncate(out, out->size - (end ? room : 0));
    iconv_close(converter);
    *used += (size_t)(next - bytes);
    return buffer_check(out, err);
}
