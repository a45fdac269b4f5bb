#include "background.h"

#include <math.h>

/* A second for every four that batches take: a fifth of the whole. */
#define CREDIT_PER_SECOND 0.25

/* In seconds. Unbounded credit would later be spent in one long run of slices. */
#define MAX_CREDIT 0.5

void background_init(struct background *background, size_t limit)
{
    *background = (struct background){.limit = limit};
    list_init(&background->jobs);
}

bool background_admit(struct background *background, struct job *job, struct error *err)
{
    if (background->count == background->limit) {
        return error_set(err, ERROR_BUSY, "the queue is full: %zu attributions are waiting",
                         background->limit);
    }
    list_append(&background->jobs, &job->in_background);
    background->count++;
    return true;
}

void background_earn(struct background *background, double seconds)
{
    if (background->count > 0)
        background->credit = fmin(background->credit + CREDIT_PER_SECOND * seconds, MAX_CREDIT);
}

bool background_is_due(const struct background *background, bool batches_waiting)
{
    return background->count > 0 && !background->running &&
           (!batches_waiting || background->credit > 0);
}

static struct job *background_first_job(const struct background *background)
{
    return CONTAINER_OF(background->jobs.next, struct job, in_background);
}

struct integrated_gradients *background_start_slice(struct background *background)
{
    struct job *job = background_first_job(background);

    background->running = true;
    return job->igs[job->igs_done];
}

static void background_end_job(struct background *background, struct job *job)
{
    list_remove(&job->in_background);
    background->count--;
    job->ended(job->data);
}

void background_finish_slice(struct background *background, enum progress progress,
                             const struct error *err, double seconds)
{
    struct job *job = background_first_job(background);

    background->running = false;
    background->credit -= seconds;
    job->igs_done += progress == PROGRESS_DONE;
    if (progress == PROGRESS_FAILED)
        job->failure = *err;

    if (job_has_failed(job) || job->igs_done == job->ig_count) {
        background_end_job(background, job);
    } else if (progress != PROGRESS_IN_PASS) {
        list_remove(&job->in_background);
        list_append(&background->jobs, &job->in_background);
    }
}

void background_fail(struct background *background, struct job *job, const struct error *failure)
{
    if (list_is_empty(&job->in_background))
        return;
    job->failure = *failure;
    if (!background->running || job != background_first_job(background))
        background_end_job(background, job);
}
