#include "background.h"

#include <math.h>

/* A second for every four that batches take: a fifth of the whole. */
#define CREDIT_PER_SECOND 0.25

/* Credit that piled up would later be spent in one long run of slices. */
#define MOST_CREDIT 0.5

void background_init(struct background *background, size_t limit)
{
    *background = (struct background){.limit = limit};
    list_init(&background->jobs);
}

bool background_admit(struct background *background, struct job *job, struct error *err)
{
    if (background->count == background->limit) {
        return error_set(err, ERROR_BUSY, "the queue is full: %zu attributions are waiting",
                         background->count);
    }
    list_append(&background->jobs, &job->in_background);
    background->count++;
    return true;
}

void background_earn(struct background *background, double seconds)
{
    if (background->count > 0)
        background->credit = fmin(background->credit + CREDIT_PER_SECOND * seconds, MOST_CREDIT);
}

bool background_is_due(const struct background *background, bool batches_waiting)
{
    return background->count > 0 && !background->running &&
           (!batches_waiting || background->credit > 0);
}

static struct job *first_job(const struct background *background)
{
    return CONTAINER_OF(background->jobs.next, struct job, in_background);
}

struct integrated_gradients *background_start(struct background *background)
{
    struct job *job = first_job(background);

    background->running = true;
    return job->integrations[job->integrations_done];
}

static void end_job(struct background *background, struct job *job)
{
    list_remove(&job->in_background);
    background->count--;
    job->ended(job->data);
}

void background_finish(struct background *background, enum progress progress,
                       const struct error *err, double seconds)
{
    struct job *job = first_job(background);

    background->running = false;
    background->credit -= seconds;
    job->integrations_done += progress == PROGRESS_DONE;
    if (progress == PROGRESS_FAILED)
        job->failure = *err;

    if (job_has_failed(job) || job->integrations_done == job->integration_count) {
        end_job(background, job);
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
    if (!background->running || job != first_job(background))
        end_job(background, job);
}
