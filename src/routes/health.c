/* GET /healthz, GET /readyz, and TorchServe's GET /ping */
#include "route.h"

static void health_serve(struct router *router, struct http_request *request)
{
    (void)router;
    route_reply_json(request, json_pack("{s:s}", "status", "ok"));
}

static void readiness_serve(struct router *router, struct http_request *request)
{
    if (router_is_ready(router, request))
        route_reply_json(request, json_pack("{s:s}", "status", "ready"));
}

static void ping_serve(struct router *router, struct http_request *request)
{
    if (router_is_ready(router, request))
        route_reply_json(request, json_pack("{s:s}", "status", "Healthy"));
}

const struct route health_route = {.serve = health_serve, .while_loading = true};
const struct route readiness_route = {.serve = readiness_serve, .while_loading = true};
const struct route ping_route = {.serve = ping_serve, .while_loading = true};
