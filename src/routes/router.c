#include "tei.h"

#include "syzencoder/base/log.h"

#include <stdlib.h>

#define TEI_USER HTTP_ACCESS_USER, .write_error = tei_write_error
#define TEI_OPEN HTTP_ACCESS_OPEN, .write_error = tei_write_error

/* A row has the struct route that a file defines, then its method, path and access. */
/* clang-format off */
#define ROUTES(ROW) \
    ROW(embed_route,             "POST", "/v1/embed",                HTTP_ACCESS_USER) \
    ROW(tokenize_route,          "POST", "/v1/tokenize",             HTTP_ACCESS_USER) \
    ROW(detokenize_route,        "POST", "/v1/detokenize",           HTTP_ACCESS_USER) \
    ROW(classify_route,          "POST", "/v1/classify",             HTTP_ACCESS_USER) \
    ROW(attribute_route,         "POST", "/v1/attribute",            HTTP_ACCESS_USER) \
    ROW(coverage_route,          "POST", "/v1/coverage",             HTTP_ACCESS_USER) \
    ROW(openai_embeddings_route, "POST", "/v1/embeddings",           HTTP_ACCESS_USER) \
    ROW(predictions_route,       "POST", "/predictions/{name}",      HTTP_ACCESS_USER) \
    ROW(predictions_route,       "PUT", "/predictions/{name}",       HTTP_ACCESS_USER) \
    ROW(predictions_route,       "POST", "/predictions/{name}/{version}", HTTP_ACCESS_USER) \
    ROW(predictions_route,       "PUT", "/predictions/{name}/{version}", HTTP_ACCESS_USER) \
    ROW(list_classifiers_route,  "GET", "/v1/classifiers",           HTTP_ACCESS_USER) \
    ROW(put_classifier_route,    "PUT", "/v1/classifiers/{name}",    HTTP_ACCESS_ADMIN, \
        .upload = true) \
    ROW(delete_classifier_route, "DELETE", "/v1/classifiers/{name}", HTTP_ACCESS_ADMIN) \
    ROW(classifier_status_route, "GET", "/v1/classifiers/{name}",    HTTP_ACCESS_USER) \
    ROW(classifier_file_route,   "GET", "/v1/classifiers/{name}/file", HTTP_ACCESS_USER) \
    ROW(examples_route,          "POST", "/v1/classifiers/{name}/examples", HTTP_ACCESS_ADMIN) \
    ROW(rollback_route,          "POST", "/v1/classifiers/{name}/rollback", HTTP_ACCESS_ADMIN) \
    ROW(list_campaigns_route,    "GET", "/v1/campaigns",             HTTP_ACCESS_USER) \
    ROW(campaign_status_route,   "GET", "/v1/campaigns/{name}",      HTTP_ACCESS_USER) \
    ROW(delete_campaign_route,   "DELETE", "/v1/campaigns/{name}",   HTTP_ACCESS_ADMIN) \
    ROW(choose_route,            "POST", "/v1/campaigns/{name}/choose", HTTP_ACCESS_USER) \
    ROW(executions_route,        "POST", "/v1/campaigns/{name}/executions", HTTP_ACCESS_ADMIN) \
    ROW(openai_models_route,     "GET", "/v1/models",                HTTP_ACCESS_USER) \
    ROW(openai_model_route,      "GET", "/v1/models/{name}",         HTTP_ACCESS_USER, \
        .greedy = true) \
    ROW(tei_root_route,          "POST", "/",                        TEI_USER) \
    ROW(tei_embed_route,         "POST", "/embed",                   TEI_USER) \
    ROW(tei_embed_all_route,     "POST", "/embed_all",               TEI_USER) \
    ROW(tei_similarity_route,    "POST", "/similarity",              TEI_USER) \
    ROW(tei_predict_route,       "POST", "/predict",                 TEI_USER) \
    ROW(tei_tokenize_route,      "POST", "/tokenize",                TEI_USER) \
    ROW(tei_decode_route,        "POST", "/decode",                  TEI_USER) \
    ROW(tei_info_route,          "GET", "/info",                     TEI_USER) \
    ROW(readiness_route,         "GET", "/health",                   TEI_OPEN) \
    ROW(info_route,              "GET", "/v1/info",                  HTTP_ACCESS_USER) \
    ROW(metrics_route,           "GET", "/metrics",                  HTTP_ACCESS_USER) \
    ROW(health_route,            "GET", "/healthz",                  HTTP_ACCESS_OPEN) \
    ROW(readiness_route,         "GET", "/readyz",                   HTTP_ACCESS_OPEN) \
    ROW(ping_route,              "GET", "/ping",                     HTTP_ACCESS_OPEN) \
    ROW(asset_route,             "GET", "/openapi.json",             HTTP_ACCESS_OPEN) \
    ROW(asset_route,             "GET", "/page/{name}",              HTTP_ACCESS_OPEN) \
    ROW(asset_route,             "GET", "/",                         HTTP_ACCESS_OPEN)
/* clang-format on */

#define DECLARE_ROUTE(name, ...) extern const struct route name;
#define HTTP_ROUTE(name, ...)    {__VA_ARGS__, .serve = dispatch, .data = &(name)},

ROUTES(DECLARE_ROUTE) /* NOLINT(readability-redundant-declaration): a route may have two rows */

void route_reply_json(struct http_request *request, json_t *value)
{
    struct buffer body = {0};

    json_write(&body, value);
    buffer_puts(&body, "\n");
    http_reply(request, "application/json", &body);
}

static bool refuse_for_now(struct http_request *request, const char *reason)
{
    struct error err;

    error_set(&err, ERROR_UNAVAILABLE, "%s", reason);
    http_fail(request, &err);
    return false;
}

static bool has_service(const struct router *router, struct http_request *request)
{
    return router->service || refuse_for_now(request, "the model is still loading");
}

bool router_is_ready(const struct router *router, struct http_request *request)
{
    if (router->stopped)
        return refuse_for_now(request, "the daemon is stopping");
    if (router->fault.kind != ERROR_NONE)
        return refuse_for_now(request, router->fault.message);
    return has_service(router, request);
}

static void dispatch(struct http_request *request, void *router)
{
    const struct route *route = http_request_head(request)->route->data;

    if (!route->while_loading && !has_service(router, request))
        return;
    if (route->serve)
        route->serve(router, request);
    else
        exchange_start(router, route, request);
}

static const struct http_route routes[] = {ROUTES(HTTP_ROUTE)};

struct router *router_new(uv_loop_t *loop, struct error *err)
{
    struct router *router = memory_new(1, sizeof *router, err);

    if (!router)
        return NULL;
    router->loop = loop;
    list_init(&router->for_store);
    router->metrics = metrics_new(routes, COUNT_OF(routes), err);
    router->relay = router->metrics ? relay_new(loop, err) : NULL;
    if (router->relay)
        return router;
    router_close(router);
    return NULL;
}

void router_close(struct router *router)
{
    if (!router)
        return;
    relay_close(router->relay);
    free(router->metrics);
    free(router);
}

const char *router_listen(struct router *router, struct http_settings settings, struct error *err)
{
    settings.routes = routes;
    settings.route_count = COUNT_OF(routes);
    settings.observe = metrics_count_request;
    settings.context = router;
    router->most_connections = settings.limits.connections;
    router->server = http_server_start(router->loop, &settings, err);
    return router->server ? http_server_listener(router->server)->address : NULL;
}

void router_set_service(struct router *router, struct service *service, struct online *online,
                        struct campaigns *campaigns)
{
    router->service = service;
    router->online = online;
    router->campaigns = campaigns;
}

void router_set_follower(struct router *router, const struct follower *follower)
{
    router->follower = follower;
}

void router_set_fault(struct router *router, const struct error *fault)
{
    if (fault->kind != ERROR_NONE && router->fault.kind == ERROR_NONE)
        log_error("%s", fault->message);
    router->fault = *fault;
}

static void on_server_stopped(void *context)
{
    const struct router *router = context;

    router->stopped(router->data);
}

void router_stop(struct router *router, double drain_seconds, void (*stopped)(void *data),
                 void *data)
{
    router->stopped = stopped;
    router->data = data;
    http_server_stop(router->server, drain_seconds, on_server_stopped);
}
