/* Whatever a hub sends, only hexadecimal of the right length can become a path. */
#include "../../src/hub/download.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct transfer reply = {.status = size % 2 ? 200 : 429};
    struct hub_file file = {.size = -1};

    for (size_t i = 0; i < size; i++)
        buffer_append(&reply.headers, strchr("\r\n", data[i]) ? "" : (const char *)data + i, 1);
    buffer_append(&reply.headers, "", 1);
    hub_headers_describe(&file, &reply, false);
    hub_headers_delimit_body(&reply);
    assert(hub_headers_pause(&reply) >= 0);
    transfer_release(&reply);
    assert(!*file.commit || hub_is_hash(file.commit, HUB_SHA1_DIGITS));
    assert(!*file.checksum || hub_is_hash(file.checksum, HUB_SHA1_DIGITS) ||
           hub_is_hash(file.checksum, HUB_SHA256_DIGITS));
    assert(file.size >= -1);
    return 0;
}
