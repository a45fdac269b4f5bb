/* Whatever a hub sends, only hexadecimal of the right length can become a path. */
#include "../../src/hub/headers.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct hub_headers headers;
    struct hub_file file;

    hub_headers_init(&headers);
    for (size_t start = 0, end = 1; end <= size; end++) {
        if (end == size || data[end - 1] == '\n') {
            hub_headers_add(&headers, (const char *)data + start, end - start);
            start = end;
        }
    }
    hub_headers_describe(&headers, &file);
    assert(!*file.commit || hub_is_hash(file.commit, HUB_SHA1_DIGITS));
    assert(!*file.checksum || hub_is_hash(file.checksum, HUB_SHA1_DIGITS) ||
           hub_is_hash(file.checksum, HUB_SHA256_DIGITS));
    assert(file.size >= -1);
    return 0;
}
