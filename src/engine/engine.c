/* The workers, and the one lock that guards the queue, the scheduler and every submitted job. */
#include "background.h"
#include "queue.h"

#include "syzencoder/base/clock.h"

#include <errno.h>
#include <stdlib.h>

struct worker {
    struct engine *engine;
    struct workspace *workspace;
    pthread_t thread;
};

struct engine {
    struct device *device;
    struct engine_settings settings;
    struct encoder *encoder;
    struct worker *workers;
    size_t worker_count, started;

    pthread_mutex_t lock;
    pthread_cond_t work_arrived;
    struct queue queue;
    struct background background;
    struct tape *tape; /* while attributions are queued; a slice uses it without the lock */
    bool stopping;
};

static bool batches_waiting(const struct engine *engine)
{
    return !batcher_is_empty(&engine->queue.batcher);
}

/* Each worker that takes work wakes the next, so no more wake than there is work for. */
static void worker_unlock(struct engine *engine)
{
    engine->queue.stats.busy_workers++;
    if (batches_waiting(engine) || background_is_due(&engine->background, false))
        pthread_cond_signal(&engine->work_arrived);
    pthread_mutex_unlock(&engine->lock);
}

static void worker_relock(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->queue.stats.busy_workers--;
}

static void worker_run_batch(struct engine *engine, struct workspace *workspace)
{
    struct running_batch running;
    struct error err;

    queue_start_batch(&engine->queue, &running, &workspace->batch);
    worker_unlock(engine);

    double start = clock_seconds();
    bool ok = encoder_forward(running.encoder, workspace,
                              (struct forward_args){.stop = &running.cancelled}, &err);

    worker_relock(engine);
    queue_finish_batch(&engine->queue, &running, ok ? NULL : &err);
    background_earn(&engine->background, clock_seconds() - start);
}

static void worker_run_slice(struct engine *engine)
{
    struct integrated_gradients *ig = background_start_slice(&engine->background);
    struct tape *tape = engine->tape;
    bool ahead_of_batches = batches_waiting(engine);
    enum progress progress = PROGRESS_FAILED;
    struct error err;

    worker_unlock(engine);

    double start = clock_seconds();
    if (!tape)
        tape = tape_new(engine->device, &err);
    if (tape)
        progress = integrated_gradients_advance(ig, tape, &err);

    worker_relock(engine);
    engine->tape = tape;
    engine->queue.stats.attribution_slices++;
    background_finish_slice(&engine->background, progress, &err,
                            ahead_of_batches ? clock_seconds() - start : 0);
}

static void worker_free_tape(struct engine *engine)
{
    struct tape *tape = engine->tape;

    engine->tape = NULL;
    worker_unlock(engine);
    tape_free(tape);
    worker_relock(engine);
}

static void *worker_main(void *argument)
{
    const struct worker *worker = argument;
    struct engine *engine = worker->engine;

    pthread_mutex_lock(&engine->lock);
    while (!engine->stopping) {
        if (background_is_due(&engine->background, batches_waiting(engine)))
            worker_run_slice(engine);
        else if (engine->tape && engine->background.count == 0)
            worker_free_tape(engine);
        else if (batches_waiting(engine))
            worker_run_batch(engine, worker->workspace);
        else
            pthread_cond_wait(&engine->work_arrived, &engine->lock);
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}

bool engine_submit(struct engine *engine, struct job *job, void (*ended)(void *data), void *data,
                   struct error *err)
{
    job->ended = ended;
    job->data = data;
    job_sort_entries(job);

    pthread_mutex_lock(&engine->lock);
    bool admitted = job->ig_count > 0 ? background_admit(&engine->background, job, err)
                                      : queue_admit(&engine->queue, job, err);
    bool has_work = batches_waiting(engine) || engine->background.count > 0;
    pthread_mutex_unlock(&engine->lock);
    if (has_work)
        pthread_cond_signal(&engine->work_arrived);
    return admitted;
}

void engine_cancel(struct engine *engine, struct job *job)
{
    static const struct error cancelled = {.kind = ERROR_CANCELLED,
                                           .message = "the work was cancelled"};

    pthread_mutex_lock(&engine->lock);
    if (job->ig_count > 0)
        background_fail(&engine->background, job, &cancelled);
    else
        queue_fail(&engine->queue, job, &cancelled);
    pthread_mutex_unlock(&engine->lock);
    pthread_cond_signal(&engine->work_arrived);
}

const struct engine_stats *engine_stats(const struct engine *engine)
{
    return &engine->queue.stats;
}

size_t engine_queued_attributions(const struct engine *engine)
{
    return engine->background.count;
}

static bool engine_make_workspaces(struct engine *engine, struct error *err)
{
    struct device *device = engine->device;
    size_t rows = max_size(device->config->max_tokens, device->settings.batch_tokens);

    engine->workers = memory_new(engine->worker_count, sizeof *engine->workers, err);
    for (size_t i = 0; engine->workers && i < engine->worker_count; i++) {
        engine->workers[i].engine = engine;
        engine->workers[i].workspace = workspace_new(device, rows, err);
        if (!engine->workers[i].workspace)
            return false;
    }
    return engine->workers != NULL;
}

/* A warm-up pass shows that the kernels run on this machine, before the engine counts as ready. */
static bool engine_load_encoder(struct engine *engine, const struct model *model, struct error *err)
{
    struct workspace *workspace = engine->workers[0].workspace;

    batch_add(&workspace->batch, NULL, 1);
    engine->encoder = encoder_new(engine->device, model, err);
    return engine->encoder &&
           encoder_forward(engine->encoder, workspace, (struct forward_args){0}, err);
}

static bool engine_start_workers(struct engine *engine, struct error *err)
{
    for (; engine->started < engine->worker_count; engine->started++) {
        struct worker *worker = &engine->workers[engine->started];

        errno = pthread_create(&worker->thread, NULL, worker_main, worker);
        if (errno)
            return error_from_errno(err, "cannot start %zu workers", engine->worker_count);
    }
    return true;
}

struct engine *engine_new(struct device *device, const struct model *model,
                          const struct engine_settings *settings, struct error *err)
{
    struct engine *engine = memory_new(1, sizeof *engine, err);

    if (!engine)
        return NULL;
    *engine = (struct engine){device, *settings, .worker_count = device->settings.workers};
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->work_arrived, NULL);
    background_init(&engine->background, settings->queue_attributions);
    if (!queue_init(&engine->queue, settings, device->settings.batch_tokens, err) ||
        !engine_make_workspaces(engine, err) || !engine_load_encoder(engine, model, err) ||
        !engine_start_workers(engine, err)) {
        engine_free(engine);
        return NULL;
    }
    return engine;
}

void engine_free(struct engine *engine)
{
    if (!engine)
        return;
    pthread_mutex_lock(&engine->lock);
    engine->stopping = true;
    pthread_cond_broadcast(&engine->work_arrived);
    pthread_mutex_unlock(&engine->lock);
    for (size_t i = 0; i < engine->started; i++)
        pthread_join(engine->workers[i].thread, NULL);

    for (size_t i = 0; engine->workers && i < engine->worker_count; i++)
        workspace_free(engine->workers[i].workspace);
    free(engine->workers);
    tape_free(engine->tape);
    encoder_free(engine->encoder);
    queue_release(&engine->queue);
    pthread_cond_destroy(&engine->work_arrived);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

const struct engine_settings *engine_choices(const struct engine *engine)
{
    return &engine->settings;
}

const struct encoder *engine_encoder(const struct engine *engine)
{
    return engine->encoder;
}
