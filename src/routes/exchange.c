/*
 * Takes a request down to the service and back, without ever computing on the loop's thread:
 *
 *   loop    exchange_start
 *   pool    prepare_on_pool             decodes, parses, tokenizes, submits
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
    pthread_mutex_unlock(&router->lock);
    if (exchange->ok) {
        metrics_count_programs(router->metrics, exchange->counts);
        if (exchange->counts.truncated > 0)
            http_set_header(exchange->http, "X-Truncated", "true");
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

static void respond_when_free(struct exchange *exchange)
{
    if (!exchange->waiting && !exchange->cancelling)
        uv_queue_work(exchange->router->wake.loop, &exchange->work, respond_on_pool, send_reply);
}

static void cancel_on_pool(uv_work_t *work)
{
    service_cancel(CONTAINER_OF(work, struct exchange, cancellation)->query);
}

static void on_cancelled(uv_work_t *work, int status)
{
    struct exchange *exchange = CONTAINER_OF(work, struct exchange, cancellation);

    (void)status;
    exchange->cancelling = false;
    respond_when_free(exchange);
}

/* Cancelling takes the engine's lock, and visits every sequence. */
static void cancel(struct exchange *exchange)
{
    exchange->cancelling = true;
    uv_queue_work(exchange->router->wake.loop, &exchange->cancellation, cancel_on_pool,
                  on_cancelled);
}

void exchange_collect_computed(uv_async_t *wake)
{
    struct router *router = CONTAINER_OF(wake, struct router, wake);

    pthread_mutex_lock(&router->lock);
    list_for_each (node, &router->computed) {
        struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);

        list_remove(node);
        exchange->waiting = false;
        respond_when_free(exchange);
    }
    pthread_mutex_unlock(&router->lock);
}

static bool decode_and_prepare(struct exchange *exchange)
{
    struct buffer scratch = {0};
    const struct buffer *body = http_request_decode(exchange->http, &scratch, &exchange->err);

    if (body)
        exchange->request.body = (struct text){body->data, body->size};

    bool ok = body && exchange_prepare(exchange, &exchange->err);
    buffer_release(&scratch);
    return ok;
}

static void prepare_on_pool(uv_work_t *work)
{
    struct exchange *exchange = work->data;

    exchange->ok = still_wanted(exchange) && decode_and_prepare(exchange);
    if (exchange->ok && exchange->query) {
        exchange->ok =
            still_wanted(exchange) &&
            http_request_reserve(exchange->http, exchange->query->reply_bytes, &exchange->err) &&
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
    if (exchange->waiting && exchange->abandoned)
        cancel(exchange);
    respond_when_free(exchange);
}

static void on_abandoned(void *data)
{
    struct exchange *exchange = data;

    exchange->abandoned = true;
    if (exchange->waiting)
        cancel(exchange);
}

void exchange_start(struct router *router, const struct route *route, struct http_request *http)
{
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
        .body_type = http_request_body_type(http),
        .name = http_request_name(http),
    };
    exchange->request.parameters =
        http_request_parameters(http, &exchange->request.parameter_count);
    http_on_abandon(http, on_abandoned, exchange);
    uv_queue_work(router->wake.loop, &exchange->work, prepare_on_pool, on_prepared);
}
