/* GET / and GET /openapi.json. local.mk spells out each file's bytes in an .inc file. */
#include "route.h"

static const unsigned char page[] = {
#include "src/routes/page.html.inc"
};

static const unsigned char openapi[] = {
#include "src/routes/openapi.json.inc"
};

static void page_serve(struct router *router, struct http_request *request)
{
    struct buffer body = {0};

    (void)router;
    buffer_append(&body, page, sizeof page);
    http_reply(request, "text/html; charset=utf-8", &body);
}

static void openapi_serve(struct router *router, struct http_request *request)
{
    struct buffer body = {0};

    (void)router;
    buffer_append(&body, openapi, sizeof openapi);
    http_reply(request, "application/json", &body);
}

const struct route page_route = {.serve = page_serve, .while_loading = true};
const struct route openapi_route = {.serve = openapi_serve, .while_loading = true};
