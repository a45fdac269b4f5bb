#include "exchange.h"

#include <stdlib.h>

/* It belongs to the thread pool while `work` is queued, and otherwise to the loop. */
struct exchange {
    struct exchanges *exchanges;
    struct http_request *request;
    struct call call;
    struct job *job;
    uv_work_t work;
    struct list link;
    size_t promised_bytes;
    bool in_engine;
    atomic_bool abandoned;
    bool ok;
    struct error err;
    struct program_counts counts;
};

static void queue_step(struct exchange *exchange, uv_work_cb step, uv_after_work_cb after)
{
    exchange->work.data = exchange;
    uv_queue_work(exchange->exchanges->wake.loop, &exchange->work, step, after);
}

static bool still_wanted(struct exchange *exchange)
{
    return !exchange->abandoned ||
           error_set(&exchange->err, ERROR_CANCELLED, "the request was abandoned");
}

static void reply(uv_work_t *work, int status)
{
    struct exchange *exchange = work->data;

    (void)status;
    if (exchange->ok) {
        metrics_count_programs(exchange->exchanges->metrics, exchange->counts);
        http_reply(exchange->request, "application/json", &exchange->call.reply);
    } else {
        http_fail(exchange->request, &exchange->err);
    }
    exchange->exchanges->promised_bytes -= exchange->promised_bytes;
    buffer_release(&exchange->call.reply);
    free(exchange);
}

static struct program_counts count_programs(const struct query *query)
{
    struct program_counts counts = {query_count(query), query_tokens(query), 0};

    for (size_t i = 0; i < counts.programs; i++)
        counts.truncated += query_input(query, i)->tokens.truncated;
    return counts;
}

static void end_call(uv_work_t *work)
{
    struct exchange *exchange = work->data;

    exchange->ok =
        exchange->ok && still_wanted(exchange) && call_end(&exchange->call, &exchange->err);
    if (exchange->ok && exchange->call.query)
        exchange->counts = count_programs(exchange->call.query);
    call_release(&exchange->call);
}

/* On a worker's thread. Waking the loop under the lock keeps it from closing `wake` meanwhile. */
static void job_ended(void *data)
{
    struct exchange *exchange = data;
    struct exchanges *exchanges = exchange->exchanges;

    pthread_mutex_lock(&exchanges->lock);
    list_append(&exchanges->computed, &exchange->link);
    uv_async_send(&exchanges->wake);
    pthread_mutex_unlock(&exchanges->lock);
}

static void collect_computed(uv_async_t *wake)
{
    struct exchanges *exchanges = CONTAINER_OF(wake, struct exchanges, wake);

    pthread_mutex_lock(&exchanges->lock);
    list_for_each (node, &exchanges->computed) {
        struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);

        list_remove(node);
        exchange->in_engine = false;
        queue_step(exchange, end_call, reply);
    }
    pthread_mutex_unlock(&exchanges->lock);
}

static void begin_call(uv_work_t *work)
{
    struct exchange *exchange = work->data;

    exchange->ok =
        still_wanted(exchange) && call_begin(&exchange->call, &exchange->job, &exchange->err);
    if (!exchange->job)
        end_call(work);
}

/*
 * The queue counts work only until it is computed, which for cached programs is no time at all.
 * Their results would pile up faster than they are written out.
 */
static bool promise_reply(struct exchange *exchange)
{
    struct exchanges *exchanges = exchange->exchanges;
    size_t size = query_reply_size(exchange->call.query);

    if (size > HTTP_SMALL_REPLY_BYTES && exchanges->promised_bytes > exchanges->promise_limit) {
        return error_set(&exchange->err, ERROR_BUSY,
                         "the replies under way fill the server's %zu bytes of buffers",
                         exchanges->promise_limit);
    }
    exchange->promised_bytes = size;
    exchanges->promised_bytes += size;
    return true;
}

static void submit(uv_work_t *work, int status)
{
    struct exchange *exchange = work->data;

    if (exchange->job) {
        exchange->ok = exchange->in_engine =
            still_wanted(exchange) && promise_reply(exchange) &&
            engine_submit(exchange->call.service->engine, exchange->job, job_ended, exchange,
                          &exchange->err);
        if (exchange->in_engine)
            return;
        /* At the back of a busy pool, a refusal would be slow and would hold its memory. */
        call_release(&exchange->call);
    }
    reply(work, status);
}

static void abandon(void *data)
{
    struct exchange *exchange = data;

    exchange->abandoned = true;
    if (exchange->in_engine)
        engine_cancel(exchange->call.service->engine, exchange->job);
}

static struct message message_of(const struct http_request *request)
{
    const struct buffer *body = http_request_body(request);
    struct message message = {
        .body = {body->data, body->size},
        .body_type = http_request_body_type(request),
        .name = http_request_name(request),
    };

    message.parameters = http_request_query(request, &message.parameter_count);
    return message;
}

void exchange_start(struct exchanges *exchanges, struct service *service,
                    const struct endpoint *endpoint, struct http_request *request)
{
    struct error err;
    struct exchange *exchange = memory_new(1, sizeof *exchange, &err);

    if (!exchange) {
        http_fail(request, &err);
        return;
    }
    exchange->exchanges = exchanges;
    exchange->request = request;
    exchange->call =
        (struct call){.service = service, .endpoint = endpoint, .message = message_of(request)};
    http_on_abandon(request, abandon, exchange);
    queue_step(exchange, begin_call, submit);
}

bool exchanges_init(struct exchanges *exchanges, uv_loop_t *loop, struct metrics *metrics,
                    struct error *err)
{
    int status = uv_async_init(loop, &exchanges->wake, collect_computed);

    if (status != 0)
        return error_set(err, ERROR_SYSTEM, "cannot start the event loop: %s", uv_strerror(status));
    pthread_mutex_init(&exchanges->lock, NULL);
    list_init(&exchanges->computed);
    exchanges->metrics = metrics;
    return true;
}

void exchanges_release(struct exchanges *exchanges)
{
    pthread_mutex_destroy(&exchanges->lock);
}
