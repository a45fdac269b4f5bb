#include "syzencoder/service/relay.h"

#include <stdlib.h>

struct relay {
    uv_async_t wake;
    pthread_mutex_t lock; /* guards what follows */
    struct list computed; /* waiting requests whose queries are done */
};

static bool still_wanted(struct relay_request *request)
{
    return !request->abandoned ||
           error_set(&request->err, ERROR_CANCELLED, "the request was abandoned");
}

static void respond_on_pool(uv_work_t *work)
{
    struct relay_request *request = work->data;

    request->ok =
        request->ok && still_wanted(request) && request->steps->respond(request, &request->err);
    query_free(request->query);
    request->query = NULL;
}

static void finish(uv_work_t *work, int status)
{
    struct relay_request *request = work->data;

    (void)status;
    /* Taking the lock waits until on_query_done() has let go of the request. */
    pthread_mutex_lock(&request->relay->lock);
    pthread_mutex_unlock(&request->relay->lock);
    request->steps->finish(request, request->ok ? NULL : &request->err);
}

/* Waking the loop under the lock keeps it from closing `wake` meanwhile. */
static void on_query_done(void *data)
{
    struct relay_request *request = data;
    struct relay *relay = request->relay;

    pthread_mutex_lock(&relay->lock);
    request->computed = true;
    if (request->waiting) {
        list_append(&relay->computed, &request->link);
        uv_async_send(&relay->wake);
    }
    pthread_mutex_unlock(&relay->lock);
}

static void respond_when_free(struct relay_request *request)
{
    if (!request->waiting && !request->cancelling)
        uv_queue_work(request->relay->wake.loop, &request->work, respond_on_pool, finish);
}

static void cancel_on_pool(uv_work_t *work)
{
    service_cancel(CONTAINER_OF(work, struct relay_request, cancellation)->query);
}

static void on_cancelled(uv_work_t *work, int status)
{
    struct relay_request *request = CONTAINER_OF(work, struct relay_request, cancellation);

    (void)status;
    request->cancelling = false;
    respond_when_free(request);
}

/* Cancelling takes the engine's lock, and visits every sequence. */
static void cancel(struct relay_request *request)
{
    request->cancelling = true;
    uv_queue_work(request->relay->wake.loop, &request->cancellation, cancel_on_pool, on_cancelled);
}

static void collect_computed(uv_async_t *wake)
{
    struct relay *relay = CONTAINER_OF(wake, struct relay, wake);

    pthread_mutex_lock(&relay->lock);
    list_for_each (node, &relay->computed) {
        struct relay_request *request = CONTAINER_OF(node, struct relay_request, link);

        list_remove(node);
        request->waiting = false;
        respond_when_free(request);
    }
    pthread_mutex_unlock(&relay->lock);
}

static void prepare_on_pool(uv_work_t *work)
{
    struct relay_request *request = work->data;

    request->ok = still_wanted(request) && request->steps->prepare(request, &request->err);
    if (request->ok && request->query) {
        request->ok = still_wanted(request) &&
                      service_submit(request->query, on_query_done, request, &request->err);
        if (request->ok && !request->computed)
            return;
    }
    respond_on_pool(work);
}

/* The engine is at work by now, and may even have finished. */
static void on_prepared(uv_work_t *work, int status)
{
    struct relay_request *request = work->data;

    if (!request->query) {
        finish(work, status);
        return;
    }
    pthread_mutex_lock(&request->relay->lock);
    request->waiting = !request->computed;
    pthread_mutex_unlock(&request->relay->lock);
    if (request->waiting && request->abandoned)
        cancel(request);
    respond_when_free(request);
}

void relay_start(struct relay *relay, struct relay_request *request,
                 const struct relay_steps *steps)
{
    request->relay = relay;
    request->steps = steps;
    request->work.data = request;
    uv_queue_work(relay->wake.loop, &request->work, prepare_on_pool, on_prepared);
}

void relay_abandon(void *request)
{
    struct relay_request *unwanted = request;

    unwanted->abandoned = true;
    if (unwanted->waiting)
        cancel(unwanted);
}

struct relay *relay_new(uv_loop_t *loop, struct error *err)
{
    struct relay *relay = memory_new(1, sizeof *relay, err);

    if (!relay)
        return NULL;

    int status = uv_async_init(loop, &relay->wake, collect_computed);
    if (status != 0) {
        error_set(err, ERROR_SYSTEM, "cannot start the event loop: %s", uv_strerror(status));
        free(relay);
        return NULL;
    }
    pthread_mutex_init(&relay->lock, NULL);
    list_init(&relay->computed);
    return relay;
}

static void on_wake_closed(uv_handle_t *wake)
{
    struct relay *relay = CONTAINER_OF(wake, struct relay, wake);

    pthread_mutex_destroy(&relay->lock);
    free(relay);
}

void relay_close(struct relay *relay)
{
    if (relay)
        uv_close((uv_handle_t *)&relay->wake, on_wake_closed);
}
