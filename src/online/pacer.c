#include "syzencoder/online/pacer.h"

#include "syzencoder/base/clock.h"

#include <math.h>
#include <poll.h>

enum { PAUSE_MS = 1, WAITS_PER_SLICE = 4 };

static const double shortest_slice = 0.002, longest_wait = 2;

void pacer_init(struct pacer *pacer, struct service *service)
{
    pacer->service = service;
    pacer->resumed_at = clock_seconds();
    pthread_mutex_init(&pacer->lock, NULL);
    pthread_cond_init(&pacer->woken, NULL);
}

void pacer_release(struct pacer *pacer)
{
    pthread_cond_destroy(&pacer->woken);
    pthread_mutex_destroy(&pacer->lock);
}

void pacer_stop(struct pacer *pacer)
{
    pthread_mutex_lock(&pacer->lock);
    pacer->stopping = true;
    pthread_cond_signal(&pacer->woken);
    pthread_mutex_unlock(&pacer->lock);
}

static bool workers_are_busy(const struct service *service)
{
    return engine_stats(service->engine)->busy_workers >= service->device->settings.workers;
}

bool pacer_yield(struct pacer *pacer, struct error *err)
{
    double now = clock_seconds(), slice = now - pacer->resumed_at;
    double deadline = now + fmin(WAITS_PER_SLICE * slice, longest_wait);

    if (slice >= shortest_slice) {
        while (!pacer->stopping && workers_are_busy(pacer->service) && clock_seconds() < deadline)
            poll(NULL, 0, PAUSE_MS);
        pacer->resumed_at = clock_seconds();
    }
    return !pacer->stopping || error_set(err, ERROR_CANCELLED, "the daemon is stopping");
}

static void on_ended(void *data)
{
    struct pacer *pacer = data;

    pthread_mutex_lock(&pacer->lock);
    pacer->ended = true;
    pthread_cond_signal(&pacer->woken);
    pthread_mutex_unlock(&pacer->lock);
}

/* Returns whether the work has ended. */
static bool await_end(struct pacer *pacer, bool until_stopped)
{
    pthread_mutex_lock(&pacer->lock);
    while (!pacer->ended && !(until_stopped && pacer->stopping))
        pthread_cond_wait(&pacer->woken, &pacer->lock);

    bool ended = pacer->ended;
    pacer->ended = false;
    pthread_mutex_unlock(&pacer->lock);
    return ended;
}

bool pacer_run_job(struct pacer *pacer, struct job *job, struct error *err)
{
    struct engine *engine = pacer->service->engine;

    while (pacer_yield(pacer, err)) {
        if (!engine_submit(engine, job, on_ended, pacer, err)) {
            if (err->kind != ERROR_BUSY)
                return false;
            poll(NULL, 0, PAUSE_MS);
            continue;
        }
        if (!await_end(pacer, true)) {
            engine_cancel(engine, job);
            await_end(pacer, false);
        }
        return job_succeeded(job, err);
    }
    return false;
}

bool pacer_ask(struct pacer *pacer, struct query **out, enum query_kind kind,
               const struct query_options *options, struct text program, struct error *err)
{
    *out = query_new(pacer->service, kind, options, err);
    if (*out && query_add(*out, program, err) && query_plan(*out, err) &&
        ((*out)->job ? pacer_run_job(pacer, (*out)->job, err) : pacer_yield(pacer, err)) &&
        query_finish(*out, err))
        return true;
    query_free(*out);
    *out = NULL;
    return err->kind == ERROR_INVALID || err->kind == ERROR_TOO_LARGE;
}
