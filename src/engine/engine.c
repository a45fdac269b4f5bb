/* The workers, and the one lock that guards the queue, the background and every submitted job. */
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
    struct tape *tape; /* while there are integrations; a running slice uses it without the lock */
    struct engine_stats stats;
    bool stopping;
};

static bool batches_waiting(const struct engine *engine)
{
    return !batcher_is_empty(&engine->queue.batcher);
}

/* Each worker that takes work wakes the next, so no more wake than there is work for. */
static void unlock_to_work(struct engine *engine)
{
    engine->stats.busy_workers++;
    if (batches_waiting(engine) || background_is_due(&engine->background, false))
        pthread_cond_signal(&engine->work_arrived);
    pthread_mutex_unlock(&engine->lock);
}

static void lock_after_work(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->stats.busy_workers--;
}

static void run_batch(struct engine *engine, struct workspace *workspace)
{
    struct assignment assignment;
    struct error err;

    queue_assign(&engine->queue, &assignment, &workspace->batch);
    unlock_to_work(engine);

    double start = clock_seconds();
    bool ok = encoder_forward(assignment.encoder, workspace,
                              (struct forward_args){.stop = &assignment.unwanted}, &err);

    lock_after_work(engine);
    queue_complete(&engine->queue, &assignment, ok ? NULL : &err);
    background_earn(&engine->background, clock_seconds() - start);
}

static void run_slice(struct engine *engine)
{
    struct integrated_gradients *integration = background_start(&engine->background);
    struct tape *tape = engine->tape;
    bool ahead_of_batches = batches_waiting(engine);
    enum progress progress = PROGRESS_FAILED;
    struct error err;

    unlock_to_work(engine);

    double start = clock_seconds();
    if (!tape)
        tape = tape_new(engine->device, &err);
    if (tape)
        progress = integrated_gradients_advance(integration, tape, &err);

    lock_after_work(engine);
    engine->tape = tape;
    engine->stats.attribution_slices++;
    background_finish(&engine->background, progress, &err,
                      ahead_of_batches ? clock_seconds() - start : 0);
}

static void release_tape(struct engine *engine)
{
    struct tape *tape = engine->tape;

    engine->tape = NULL;
    unlock_to_work(engine);
    tape_free(tape);
    lock_after_work(engine);
}

static void *worker_main(void *argument)
{
    const struct worker *worker = argument;
    struct engine *engine = worker->engine;

    pthread_mutex_lock(&engine->lock);
    while (!engine->stopping) {
        if (background_is_due(&engine->background, batches_waiting(engine)))
            run_slice(engine);
        else if (engine->tape && engine->background.count == 0)
            release_tape(engine);
        else if (batches_waiting(engine))
            run_batch(engine, worker->workspace);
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
    job_sort_tasks(job);

    pthread_mutex_lock(&engine->lock);
    bool admitted = job->integration_count > 0 ? background_admit(&engine->background, job, err)
                                               : queue_admit(&engine->queue, job, err);
    pthread_mutex_unlock(&engine->lock);
    pthread_cond_signal(&engine->work_arrived);
    return admitted;
}

void engine_cancel(struct engine *engine, struct job *job)
{
    static const struct error cancelled = {.kind = ERROR_CANCELLED,
                                           .message = "the work was cancelled"};

    pthread_mutex_lock(&engine->lock);
    if (job->integration_count > 0)
        background_fail(&engine->background, job, &cancelled);
    else
        queue_fail(&engine->queue, job, &cancelled);
    pthread_mutex_unlock(&engine->lock);
    pthread_cond_signal(&engine->work_arrived);
}

struct engine_stats engine_stats(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    struct engine_stats stats = engine->stats;
    stats.queued_attributions = engine->background.count;
    pthread_mutex_unlock(&engine->lock);
    return stats;
}

static bool make_workspaces(struct engine *engine, struct error *err)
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

/* A first pass shows that the kernels really run here, before anybody hears that we are ready. */
static bool load_encoder(struct engine *engine, const struct model *model, struct error *err)
{
    struct workspace *workspace = engine->workers[0].workspace;

    batch_add(&workspace->batch, NULL, 1);
    engine->encoder = encoder_new(engine->device, model, err);
    return engine->encoder &&
           encoder_forward(engine->encoder, workspace, (struct forward_args){0}, err);
}

static bool start_workers(struct engine *engine, struct error *err)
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
    engine->device = device;
    engine->worker_count = device->settings.workers;
    engine->settings = *settings;
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->work_arrived, NULL);
    background_init(&engine->background, settings->queue_attributions);
    if (!queue_init(&engine->queue, settings, device->settings.batch_tokens, &engine->stats, err) ||
        !make_workspaces(engine, err) || !load_encoder(engine, model, err) ||
        !start_workers(engine, err)) {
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
