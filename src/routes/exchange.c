/* What becomes of an HTTP request at each step of service/relay.h. */
#include "route.h"

#include <stdlib.h>

enum { MOST_AT_STORE = 2 }; /* one can parse while the other writes */

bool exchange_learns(const struct exchange *exchange, struct error *err)
{
    return exchange->online ||
           error_set(err, ERROR_FORBIDDEN, "this daemon does not learn: %s",
                     exchange->router->follower ? "it follows another" : "that takes --state-dir");
}

bool exchange_prepare(struct exchange *exchange, struct error *err)
{
    const struct route *route = exchange->route;
    bool ok = !route->fields || wire_parse(&exchange->request, route->fields, err);

    if (ok && route->prepare) {
        ok = route->prepare(exchange, err);
    } else if (ok) {
        exchange->query = wire_read_query(&exchange->request, route->kind, err);
        ok = exchange->query != NULL;
    }
    wire_release(&exchange->request);
    return ok && (!exchange->query || query_plan(exchange->query, err));
}

bool exchange_respond(struct exchange *exchange, struct error *err)
{
    struct query *query = exchange->query;
    struct buffer *reply = &exchange->reply;

    if (query && !query_finish(query, err))
        return false;
    if (query && exchange->route->respond) {
        if (!exchange->route->respond(exchange, err))
            return false;
    } else if (query) {
        buffer_puts(reply, "{");
        wire_write_results(reply, query);
        buffer_puts(reply, "}");
    }
    if (!*exchange->version)
        buffer_puts(reply, "\n");
    return buffer_check(reply, err);
}

static bool prepare(struct relay_request *relayed, struct error *err)
{
    struct exchange *exchange = CONTAINER_OF(relayed, struct exchange, relayed);
    struct buffer scratch = {0};
    const struct buffer *body = http_request_decode(exchange->http, &scratch, err);

    if (body)
        exchange->request.body = (struct text){body->data, body->size};

    bool ok = body && exchange_prepare(exchange, err);
    buffer_release(&scratch);
    relayed->query = exchange->query;
    if (!ok || !exchange->query)
        return ok;

    size_t size = exchange->query->reply_bytes + exchange->shape.extra_bytes;
    return http_request_reserve(exchange->http, size, err);
}

static bool respond(struct relay_request *relayed, struct error *err)
{
    struct exchange *exchange = CONTAINER_OF(relayed, struct exchange, relayed);
    const struct query *query = exchange->query;
    size_t truncated = 0;

    if (!exchange_respond(exchange, err))
        return false;
    if (query) {
        for (size_t i = 0; i < query->count; i++)
            truncated += query_truncated(query, i);
        exchange->router->programs += query->count;
        exchange->router->tokens += query->tokens;
        exchange->router->truncated_programs += truncated;
    }
    exchange->truncated = truncated > 0;
    return true;
}

static void admit_to_store(struct router *router);

static bool needs_turn(const struct exchange *exchange)
{
    return exchange->route->uses_store && exchange->online;
}

static void send_reply(struct relay_request *relayed, const struct error *failure)
{
    struct exchange *exchange = CONTAINER_OF(relayed, struct exchange, relayed);

    if (failure) {
        http_fail(exchange->http, failure);
    } else if (*exchange->version) {
        http_reply_version(exchange->http, "application/octet-stream", exchange->version,
                           &exchange->reply);
    } else {
        if (exchange->truncated)
            http_set_header(exchange->http, "X-Truncated", "true");
        http_reply(exchange->http, "application/json", &exchange->reply);
    }
    if (needs_turn(exchange)) {
        exchange->router->at_store--;
        admit_to_store(exchange->router);
    }
    buffer_release(&exchange->reply);
    free(exchange);
}

static const struct relay_steps steps = {prepare, respond, send_reply};

static void admit_to_store(struct router *router)
{
    if (router->at_store == MOST_AT_STORE || list_is_empty(&router->for_store))
        return;

    struct exchange *next = CONTAINER_OF(router->for_store.next, struct exchange, link);
    list_remove(&next->link);
    router->at_store++;
    relay_start(router->relay, &next->relayed, &steps);
}

void exchange_start(struct router *router, const struct route *route, struct http_request *http)
{
    const struct http_head *head = http_request_head(http);
    struct error err;
    struct exchange *exchange = memory_new(1, sizeof *exchange, &err);

    if (!exchange) {
        http_fail(http, &err);
        return;
    }
    exchange->route = route;
    exchange->router = router;
    exchange->online = router->online;
    exchange->campaigns = router->campaigns;
    exchange->http = http;
    exchange->request = (struct wire_request){
        .service = router->service,
        .body_type = head->body_type,
        .parameters = head->parameters,
        .parameter_count = head->parameter_count,
        .name = head->name,
    };
    http_on_abandon(http, relay_abandon, &exchange->relayed);
    if (needs_turn(exchange)) {
        list_append(&router->for_store, &exchange->link);
        admit_to_store(router);
    } else {
        relay_start(router->relay, &exchange->relayed, &steps);
    }
}
