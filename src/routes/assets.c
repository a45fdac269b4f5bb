/* GET /, /page/NAME and /openapi.json: files of data/, which local.mk spells out in assets.inc. */
#include "route.h"

#include <string.h>

static const struct asset {
    const char *path; /* within data/ */
    size_t size;
    const unsigned char *bytes;
} assets[] = {
#include "src/routes/assets.inc"
};

static const char *type_of(const char *path)
{
    const char *extension = strrchr(path, '.');

    if (strcmp(extension, ".html") == 0)
        return "text/html; charset=utf-8";
    if (strcmp(extension, ".css") == 0)
        return "text/css; charset=utf-8";
    return strcmp(extension, ".js") == 0 ? "text/javascript; charset=utf-8" : "application/json";
}

static void asset_serve(struct router *router, struct http_request *request)
{
    const struct http_head *head = http_request_head(request);
    const char *route = head->route->path;
    struct buffer body = {0};
    struct error err;
    char path[64];

    (void)router;
    if (head->name)
        snprintf(path, sizeof path, "page/%s", head->name);
    else
        snprintf(path, sizeof path, "%s", strcmp(route, "/") == 0 ? "page.html" : route + 1);
    for (size_t i = 0; i < COUNT_OF(assets); i++) {
        if (strcmp(assets[i].path, path) == 0) {
            buffer_append(&body, assets[i].bytes, assets[i].size);
            http_reply(request, type_of(path), &body);
            return;
        }
    }
    error_set(&err, ERROR_NOT_FOUND, "the page has no such file");
    http_fail(request, &err);
}

const struct route asset_route = {.serve = asset_serve, .while_loading = true};
