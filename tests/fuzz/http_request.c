/* What we parse of a request. The input's lines: method, target, Host, Origin, Authorization. */
#include "../../src/http/internal.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct http_route routes[] = {
    {.method = "POST", .path = "/things", .access = HTTP_ACCESS_USER},
    {.method = "GET", .path = "/things/{name}", .access = HTTP_ACCESS_ADMIN},
    {.method = "PUT", .path = "/things/{name}", .access = HTTP_ACCESS_ADMIN},
};

static const struct http_settings settings = {
    .admin_key = "admin",
    .allowed_hosts = "one.example,two.example",
    .routes = routes,
    .route_count = COUNT_OF(routes),
};

static void check_refusal(struct http_reply *reply, const struct error *err)
{
    http_reply_set_error(reply, err);
    if (reply->status / 100 != 4 || !utf8_is_valid(reply->body.data, reply->body.size))
        abort();
}

static void admit(const char *method, struct http_target *target, char *lines)
{
    const char *host = strsep(&lines, "\n");
    const char *origin = strsep(&lines, "\n");
    const char *authorization = lines;
    struct http_reply reply = {0};
    struct error err;
    const struct http_route *route =
        http_target_route(target, method, &settings, reply.allow, &err);
    struct http_head head = {.route = route};

    if (!route || !http_target_decode(target, &head, &err) ||
        !http_guard_browser(&settings, LISTENER_LOOPBACK, host, origin, &err) ||
        !http_guard_key(&settings, route->access, authorization, &err))
        check_refusal(&reply, &err);
    else if (route->access == HTTP_ACCESS_ADMIN &&
             !(authorization && strstr(authorization, settings.admin_key)))
        abort();
    buffer_release(&reply.body);
    free(head.name);
    free(head.parameters);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    struct http_target target = {0};
    char *text = memory_copy(data, size, &err);
    char *lines = text;
    const char *method = strsep(&lines, "\n");
    const char *target_text = strsep(&lines, "\n");

    if (target_text && http_target_init(&target, target_text, &err))
        admit(method, &target, lines);
    free(target.path);
    free(text);
    return 0;
}
