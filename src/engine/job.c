#include "job_private.h"

#include <assert.h>
#include <stdlib.h>

struct job *job_new(const struct encoder *encoder, struct error *err)
{
    struct job *job = memory_new(1, sizeof *job, err);

    if (!job)
        return NULL;
    list_init(&job->in_background);
    if (job_use_encoder(job, encoder, err))
        return job;
    job_free(job);
    return NULL;
}

bool job_use_encoder(struct job *job, const struct encoder *encoder, struct error *err)
{
    if (job->queues && job->queues->encoder == encoder)
        return true;

    struct request_queue *queue = memory_new(1, sizeof *queue, err);
    if (!queue)
        return false;
    request_queue_init(queue, encoder);
    queue->sibling = job->queues;
    job->queues = queue;
    return true;
}

void job_free(struct job *job)
{
    if (!job)
        return;
    for (size_t i = 0; i < job->ig_count; i++)
        integrated_gradients_free(job->igs[i]);
    for (struct request_queue *queue; (queue = job->queues); free(queue))
        job->queues = queue->sibling;
    free(job->igs);
    free(job->entries);
    free(job);
}

static struct digest pooling_key(const struct encoder *encoder, const struct pooling *pooling)
{
    size_t count = pooling->sequence.count, head[] = {encoder->serial, count};
    struct iovec parts[] = {
        {head, sizeof head},
        {(void *)pooling->sequence.ids, count * sizeof(uint32_t)},
        {(void *)pooling->spans, pooling->span_count * sizeof(struct span)},
    };

    return digest_of_parts(parts, COUNT_OF(parts));
}

bool job_add_pooling(struct job *job, const struct pooling *pooling, struct error *err)
{
    struct queue_entry *entries =
        memory_grow(job->entries, &job->entry_capacity, job->entry_count + 1, sizeof *entries, err);

    assert(job->ig_count == 0);
    if (!entries)
        return false;
    job->entries = entries;
    entries[job->entry_count++] = (struct queue_entry){
        .pooling = *pooling,
        .job = job,
        .waiting = job->queues,
        .keyed.key = pooling_key(job->queues->encoder, pooling),
        .item.length = pooling->sequence.count,
    };
    job->tokens += pooling->sequence.count;
    return true;
}

bool job_add_integrated_gradients(struct job *job, const struct integrated_gradients_args *args,
                                  struct attribution *out, struct error *err)
{
    struct integrated_gradients **igs = memory_grow(job->igs, &job->ig_capacity, job->ig_count + 1,
                                                    sizeof(struct integrated_gradients *), err);

    assert(job->entry_count == 0);
    if (!igs)
        return false;
    job->igs = igs;
    igs[job->ig_count] = integrated_gradients_new(args, out, err);
    if (!igs[job->ig_count])
        return false;
    job->ig_count++;
    return true;
}

static int longest_first(const void *left, const void *right)
{
    size_t a = ((const struct queue_entry *)left)->item.length;
    size_t b = ((const struct queue_entry *)right)->item.length;

    return (a < b) - (a > b);
}

void job_sort_entries(struct job *job)
{
    if (job->entry_count > 1)
        qsort(job->entries, job->entry_count, sizeof *job->entries, longest_first);
}

bool job_succeeded(const struct job *job, struct error *err)
{
    if (job_has_failed(job))
        *err = job->failure;
    return !job_has_failed(job);
}
