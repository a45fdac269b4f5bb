#include "work.h"

#include <assert.h>
#include <stdlib.h>

struct job *job_new(const struct encoder *encoder, struct error *err)
{
    struct job *job = memory_new(1, sizeof *job, err);

    if (!job)
        return NULL;
    job->encoder = encoder;
    batcher_lane_init(&job->lane, encoder);
    list_init(&job->in_background);
    return job;
}

void job_free(struct job *job)
{
    if (!job)
        return;
    for (size_t i = 0; i < job->integration_count; i++)
        integrated_gradients_free(job->integrations[i]);
    free(job->integrations);
    free(job->tasks);
    free(job);
}

static struct digest key_of(const struct encoder *encoder, const struct pooling *pooling)
{
    uint64_t serial = encoder->serial;
    struct digest parts[] = {
        digest_of(&serial, sizeof serial),
        digest_of(pooling->sequence.ids, pooling->sequence.count * sizeof(uint32_t)),
        digest_of(pooling->spans, pooling->span_count * sizeof(struct span)),
    };

    return digest_of(parts, sizeof parts);
}

bool job_add_pooling(struct job *job, const struct pooling *pooling, struct error *err)
{
    struct task *tasks =
        memory_grow(job->tasks, &job->task_capacity, job->task_count + 1, sizeof *tasks, err);

    assert(job->integration_count == 0);
    if (!tasks)
        return false;
    job->tasks = tasks;
    tasks[job->task_count++] = (struct task){
        .pooling = *pooling,
        .job = job,
        .keyed.key = key_of(job->encoder, pooling),
        .item.length = pooling->sequence.count,
    };
    job->tokens += pooling->sequence.count;
    return true;
}

bool job_add_integrated_gradients(struct job *job, const struct integrated_gradients_args *plan,
                                  struct attribution *out, struct error *err)
{
    struct integrated_gradients **list =
        memory_grow(job->integrations, &job->integration_capacity, job->integration_count + 1,
                    sizeof(struct integrated_gradients *), err);

    assert(job->task_count == 0);
    if (!list)
        return false;
    job->integrations = list;
    list[job->integration_count] = integrated_gradients_new(plan, out, err);
    if (!list[job->integration_count])
        return false;
    job->integration_count++;
    return true;
}

static int longest_first(const void *left, const void *right)
{
    size_t a = ((const struct task *)left)->item.length;
    size_t b = ((const struct task *)right)->item.length;

    return (a < b) - (a > b);
}

void job_sort_tasks(struct job *job)
{
    if (job->task_count > 1)
        qsort(job->tasks, job->task_count, sizeof *job->tasks, longest_first);
}

bool job_succeeded(const struct job *job, struct error *err)
{
    if (job_has_failed(job))
        *err = job->failure;
    return !job_has_failed(job);
}
