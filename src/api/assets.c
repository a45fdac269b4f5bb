/* GET / and GET /openapi.json. local.mk spells out each file's bytes in an .inc file. */
#include "assets.h"

struct asset {
    const char *content_type;
    const unsigned char *bytes;
    size_t size;
};

static const unsigned char page[] = {
#include "src/api/page.html.inc"
};

static const unsigned char openapi[] = {
#include "src/api/openapi.json.inc"
};

const struct asset page_asset = {"text/html; charset=utf-8", page, sizeof page};
const struct asset openapi_asset = {"application/json", openapi, sizeof openapi};

void asset_serve(struct http_request *request, void *context)
{
    const struct asset *asset = http_request_route(request)->data;
    struct buffer body = {0};

    (void)context;
    buffer_append(&body, asset->bytes, asset->size);
    http_reply(request, asset->content_type, &body);
}
