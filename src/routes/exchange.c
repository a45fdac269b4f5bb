/*
 * Takes a request down to the service and back, without ever computing on the loop's thread:
 *
 *   loop    exchange_start
 *   pool    prepare_on_pool             parses, tokenizes, submits
 *   worker  on_query_done
 *   loop    exchange_collect_computed   since only the loop may give work to libuv's pool
 *   pool    respond_on_pool             runs the head, writes JSON
 *   loop    send_reply
 *
 * A request that is refused, cached or needs no encoder gets its reply within the second step.
 */
#include "route.h"

#include <stdlib.h>

static bool still_wanted(struct exchange *exchange)
{
    return !exchange->abandoned ||
           error_set(&exchange->err, ERROR_CANCELLED, "the request was abandoned");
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
        if (!exchange->route->respond(query, reply, err))
            return false;
    } else if (query) {
        buffer_puts(reply, "{");
        wire_write_results(reply, query);
        buffer_puts(reply, "}");
    }
    buffer_puts(reply, "\n");
    return buffer_check(reply, err);
}

static void respond_on_pool(uv_work_t *work)
{
    struct exchange *exchange = work->data;
    struct query *query = exchange->query;

    exchange->ok =
        exchange->ok && still_wanted(exchange) && exchange_respond(exchange, &exchange->err);
    if (query) {
        exchange->counts = (struct program_counts){query->count, query->tokens, 0};
        for (size_t i = 0; i < query->count; i++)
            exchange->counts.truncated += query->results[i].input.tokens.truncated;
    }
    query_free(query);
    exchange->query = NULL;
}

static void send_reply(uv_work_t *work, int status)
{
    struct exchange *exchange = work->data;
    struct router *router = exchange->router;

    (void)status;
    /* Taking the lock also waits until on_query_done() has let go of the exchange. */
    pthread_mutex_lock(&router->lock);
    router->reserved_bytes -= exchange->reserved_bytes;
    pthread_mutex_unlock(&router->lock);
    if (exchange->ok) {
        metrics_count_programs(router->metrics, exchange->counts);
        http_reply(exchange->http, "application/json", &exchange->reply);
    } else {
        http_fail(exchange->http, &exchange->err);
    }
    buffer_release(&exchange->reply);
    free(exchange);
}

/* Waking the loop under the lock keeps it from closing `wake` meanwhile. */
static void on_query_done(void *data)
{
    struct exchange *exchange = data;
    struct router *router = exchange->router;

    pthread_mutex_lock(&router->lock);
    exchange->computed = true;
    if (exchange->waiting) {
        list_append(&router->computed, &exchange->link);
        uv_async_send(&router->wake);
    }
    pthread_mutex_unlock(&router->lock);
}

void exchange_collect_computed(uv_async_t *wake)
{
    struct router *router = CONTAINER_OF(wake, struct router, wake);

    pthread_mutex_lock(&router->lock);
    list_for_each (node, &router->computed) {
        struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);

        list_remove(node);
        exchange->waiting = false;
        uv_queue_work(wake->loop, &exchange->work, respond_on_pool, send_reply);
    }
    pthread_mutex_unlock(&router->lock);
}

/*
 * The engine's queue counts work only until it is computed. Without this bound, results could pile
 * up faster than they are written out.
 */
static bool reserve_reply(struct exchange *exchange)
{
    struct router *router = exchange->router;
    size_t size = exchange->query->job ? exchange->query->reply_bytes : 0;

    pthread_mutex_lock(&router->lock);
    bool fits = size <= HTTP_SMALL_REPLY_BYTES || router->reserved_bytes <= router->reserve_limit;
    exchange->reserved_bytes = fits ? size : 0;
    router->reserved_bytes += exchange->reserved_bytes;
    pthread_mutex_unlock(&router->lock);

    return fits || error_set(&exchange->err, ERROR_BUSY,
                             "the replies under way fill the server's %zu bytes of buffers",
                             router->reserve_limit);
}

static void prepare_on_pool(uv_work_t *work)
{
    struct exchange *exchange = work->data;

    exchange->ok = still_wanted(exchange) && exchange_prepare(exchange, &exchange->err);
    if (exchange->ok && exchange->query) {
        exchange->ok = still_wanted(exchange) && reserve_reply(exchange) &&
                       service_submit(exchange->query, on_query_done, exchange, &exchange->err);
        if (exchange->ok && !exchange->computed)
            return;
    }
    respond_on_pool(work);
}

/* The engine is at work by now, and may even have finished. */
static void on_prepared(uv_work_t *work, int status)
{
    struct exchange *exchange = work->data;

    if (!exchange->query) {
        send_reply(work, status);
        return;
    }
    pthread_mutex_lock(&exchange->router->lock);
    exchange->waiting = !exchange->computed;
    pthread_mutex_unlock(&exchange->router->lock);
    if (!exchange->waiting)
        uv_queue_work(work->loop, work, respond_on_pool, send_reply);
    else if (exchange->abandoned)
        service_cancel(exchange->query);
}

static void on_abandoned(void *data)
{
    struct exchange *exchange = data;

    exchange->abandoned = true;
    if (exchange->waiting)
        service_cancel(exchange->query);
}

void exchange_start(struct router *router, const struct route *route, struct http_request *http)
{
    const struct buffer *body = http_request_body(http);
    struct error err;
    struct exchange *exchange = memory_new(1, sizeof *exchange, &err);

    if (!exchange) {
        http_fail(http, &err);
        return;
    }
    exchange->route = route;
    exchange->router = router;
    exchange->http = http;
    exchange->work.data = exchange;
    exchange->request = (struct wire_request){
        .service = router->service,
        .body = {body->data, body->size},
        .body_type = http_request_body_type(http),
        .name = http_request_name(http),
    };
    exchange->request.parameters =
        http_request_parameters(http, &exchange->request.parameter_count);
    http_on_abandon(http, on_abandoned, exchange);
    uv_queue_work(router->wake.loop, &exchange->work, prepare_on_pool, on_prepared);
}
