/* GET /, /page/NAME and /openapi.json. local.mk spells out each file's bytes in an .inc file. */
#include "route.h"

#include <string.h>

#define SCRIPT "text/javascript; charset=utf-8"
#define STYLE  "text/css; charset=utf-8"

static const unsigned char openapi[] = {
#include "src/routes/openapi.json.inc"
};

static const unsigned char page[] = {
#include "src/routes/page.html.inc"
};

static const unsigned char chart_js[] = {
#include "src/routes/page/chart.js.inc"
};

static const unsigned char classifiers_js[] = {
#include "src/routes/page/classifiers.js.inc"
};

static const unsigned char common_js[] = {
#include "src/routes/page/common.js.inc"
};

static const unsigned char explain_js[] = {
#include "src/routes/page/explain.js.inc"
};

static const unsigned char main_js[] = {
#include "src/routes/page/main.js.inc"
};

static const unsigned char program_js[] = {
#include "src/routes/page/program.js.inc"
};

static const unsigned char style_css[] = {
#include "src/routes/page/style.css.inc"
};

static const struct asset {
    const char *name;
    const char *type;
    const unsigned char *bytes;
    size_t size;
} page_files[] = {
    {"chart.js", SCRIPT, chart_js, sizeof chart_js},
    {"classifiers.js", SCRIPT, classifiers_js, sizeof classifiers_js},
    {"common.js", SCRIPT, common_js, sizeof common_js},
    {"explain.js", SCRIPT, explain_js, sizeof explain_js},
    {"main.js", SCRIPT, main_js, sizeof main_js},
    {"program.js", SCRIPT, program_js, sizeof program_js},
    {"style.css", STYLE, style_css, sizeof style_css},
};

static void send_bytes(struct http_request *request, const char *type, const void *bytes,
                       size_t size)
{
    struct buffer body = {0};

    buffer_append(&body, bytes, size);
    http_reply(request, type, &body);
}

static void page_serve(struct router *router, struct http_request *request)
{
    (void)router;
    send_bytes(request, "text/html; charset=utf-8", page, sizeof page);
}

static void page_file_serve(struct router *router, struct http_request *request)
{
    struct error err;

    (void)router;
    for (const struct asset *file = page_files; file < page_files + COUNT_OF(page_files); file++) {
        if (strcmp(file->name, http_request_name(request)) == 0) {
            send_bytes(request, file->type, file->bytes, file->size);
            return;
        }
    }
    error_set(&err, ERROR_NOT_FOUND, "the page has no such file");
    http_fail(request, &err);
}

static void openapi_serve(struct router *router, struct http_request *request)
{
    (void)router;
    send_bytes(request, "application/json", openapi, sizeof openapi);
}

const struct route page_route = {.serve = page_serve, .while_loading = true};
const struct route page_file_route = {.serve = page_file_serve, .while_loading = true};
const struct route openapi_route = {.serve = openapi_serve, .while_loading = true};
