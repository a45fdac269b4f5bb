/* The table of routes, and those few that are answered on the spot. */
#include "syzencoder/api/api.h"

#include "assets.h"
#include "exchange.h"
#include "status.h"

#include <stdlib.h>

struct api {
    struct service *service;
    struct http_server *server;
    struct metrics *metrics;
    struct exchanges exchanges;
    void (*stopped)(void *data); /* set once it is draining */
    void *data;
};

struct description {
    json_t *(*describe)(struct service *service);
};

static void reply_with(struct http_request *request, json_t *value)
{
    struct buffer body = {0};

    json_write(&body, value);
    buffer_puts(&body, "\n");
    http_reply(request, "application/json", &body);
}

static void refuse_for_now(struct http_request *request, const char *reason)
{
    struct error err;

    error_set(&err, ERROR_UNAVAILABLE, "%s", reason);
    http_fail(request, &err);
}

static bool require_service(const struct api *api, struct http_request *request)
{
    if (!api->service)
        refuse_for_now(request, "the model is still loading");
    return api->service != NULL;
}

static void serve_health(struct http_request *request, void *context)
{
    (void)context;
    reply_with(request, json_pack("{s:s}", "status", "ok"));
}

static void serve_readiness(struct http_request *request, void *context)
{
    const struct api *api = context;

    if (api->stopped)
        refuse_for_now(request, "the daemon is stopping");
    else if (require_service(api, request))
        reply_with(request, json_pack("{s:s}", "status", "ready"));
}

static void serve_metrics(struct http_request *request, void *context)
{
    const struct api *api = context;
    struct buffer body = {0};

    metrics_write(api->metrics, &body, api->service, http_server_load(api->server));
    http_reply(request, "text/plain; version=0.0.4; charset=utf-8", &body);
}

static void serve_description(struct http_request *request, void *context)
{
    const struct api *api = context;
    const struct description *description = http_request_route(request)->data;

    if (require_service(api, request))
        reply_with(request, description->describe(api->service));
}

static void serve_endpoint(struct http_request *request, void *context)
{
    struct api *api = context;

    if (require_service(api, request))
        exchange_start(&api->exchanges, api->service, http_request_route(request)->data, request);
}

#define DESCRIPTION(function)                                                                      \
    .serve = serve_description, .data = &(const struct description)                                \
    {                                                                                              \
        function                                                                                   \
    }
#define ENDPOINT(name) .serve = serve_endpoint, .data = &name##_endpoint

static const struct http_route routes[] = {
    {"POST", "/v1/embed", HTTP_ACCESS_USER, ENDPOINT(embed)},
    {"POST", "/v1/tokenize", HTTP_ACCESS_USER, ENDPOINT(tokenize)},
    {"POST", "/v1/detokenize", HTTP_ACCESS_USER, ENDPOINT(detokenize)},
    {"POST", "/v1/classify", HTTP_ACCESS_USER, ENDPOINT(classify)},
    {"POST", "/v1/attribute", HTTP_ACCESS_USER, ENDPOINT(attribute)},
    {"POST", "/v1/embeddings", HTTP_ACCESS_USER, ENDPOINT(openai_embeddings)},
    {"POST", "/predictions/{name}", HTTP_ACCESS_USER, ENDPOINT(predictions)},
    {"PUT", "/predictions/{name}", HTTP_ACCESS_USER, ENDPOINT(predictions)},
    {"GET", "/v1/classifiers", HTTP_ACCESS_USER, DESCRIPTION(describe_classifiers)},
    {"PUT", "/v1/classifiers/{name}", HTTP_ACCESS_ADMIN, .upload = true, ENDPOINT(put_classifier)},
    {"DELETE", "/v1/classifiers/{name}", HTTP_ACCESS_ADMIN, ENDPOINT(delete_classifier)},
    {"GET", "/v1/models", HTTP_ACCESS_USER, DESCRIPTION(describe_models)},
    {"GET", "/v1/info", HTTP_ACCESS_USER, DESCRIPTION(describe_service)},
    {"GET", "/metrics", HTTP_ACCESS_USER, .serve = serve_metrics},
    {"GET", "/healthz", HTTP_ACCESS_OPEN, .serve = serve_health},
    {"GET", "/readyz", HTTP_ACCESS_OPEN, .serve = serve_readiness},
    {"GET", "/openapi.json", HTTP_ACCESS_OPEN, .serve = asset_serve, .data = &openapi_asset},
    {"GET", "/", HTTP_ACCESS_OPEN, .serve = asset_serve, .data = &page_asset},
};

struct api *api_new(uv_loop_t *loop, struct error *err)
{
    struct api *api = memory_new(1, sizeof *api, err);

    if (!api)
        return NULL;
    api->metrics = metrics_new(routes, COUNT_OF(routes), err);
    if (!api->metrics || !exchanges_init(&api->exchanges, loop, api->metrics, err)) {
        metrics_free(api->metrics);
        free(api);
        return NULL;
    }
    return api;
}

static void free_api(uv_handle_t *wake)
{
    struct api *api = CONTAINER_OF(wake, struct api, exchanges.wake);

    exchanges_release(&api->exchanges);
    metrics_free(api->metrics);
    free(api);
}

void api_close(struct api *api)
{
    if (api)
        uv_close((uv_handle_t *)&api->exchanges.wake, free_api);
}

static void observe(const struct http_outcome *outcome, void *context)
{
    const struct api *api = context;

    metrics_count_request(api->metrics, outcome);
}

const char *api_listen(struct api *api, struct http_settings settings, struct error *err)
{
    settings.routes = routes;
    settings.route_count = COUNT_OF(routes);
    settings.observe = observe;
    settings.context = api;
    api->exchanges.promise_limit = settings.limits.buffered_bytes;
    api->server = http_server_start(api->exchanges.wake.loop, &settings, err);
    return api->server ? http_server_address(api->server) : NULL;
}

void api_set_service(struct api *api, struct service *service)
{
    api->service = service;
}

static void server_stopped(void *context)
{
    const struct api *api = context;

    api->stopped(api->data);
}

void api_stop(struct api *api, double drain_seconds, void (*stopped)(void *data), void *data)
{
    api->stopped = stopped;
    api->data = data;
    http_server_stop(api->server, drain_seconds, server_stopped);
}
