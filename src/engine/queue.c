#include "queue.h"

#include "syzencoder/base/floats.h"

#include <string.h>

enum { IN_FLIGHT_BUCKETS = 4096 };

bool queue_init(struct queue *queue, const struct engine_settings *settings, size_t batch_tokens,
                struct error *err)
{
    *queue = (struct queue){.max_tokens = settings->queue_tokens};
    batcher_init(&queue->batcher, batch_tokens);
    list_init(&queue->running_batches);
    return cache_init(&queue->cache, settings->cache_mb * MIB, err) &&
           table_init(&queue->in_flight, IN_FLIGHT_BUCKETS, err);
}

void queue_release(struct queue *queue)
{
    cache_release(&queue->cache);
    table_release(&queue->in_flight);
}

static struct queue_entry *next_coalesced(const struct queue_entry *entry)
{
    return CONTAINER_OF(entry->coalesced.next, struct queue_entry, coalesced);
}

/* Its owner may free a job as soon as it ends, so a loop over its entries holds a reference. */
static void queue_unref_job(struct queue *queue, struct job *job)
{
    if (--job->references > 0)
        return;
    if (queue->oversized == job)
        queue->oversized = NULL;
    job->ended(job->data);
}

static void queue_end_entry(struct queue *queue, struct queue_entry *entry)
{
    if (table_remove(&queue->in_flight, &entry->keyed) && !list_is_empty(&entry->coalesced))
        table_put(&queue->in_flight, &next_coalesced(entry)->keyed);
    list_remove(&entry->coalesced);
    batcher_remove(&entry->item);
    entry->state = ENTRY_ENDED;
    queue->stats.queued_tokens -= entry->item.length;
    if (entry->job != queue->oversized)
        queue->charged_tokens -= entry->item.length;
    queue_unref_job(queue, entry->job);
}

/*
 * Coalesced entries each wait in their own request's queue, and the first that is taken runs for
 * all. So a small request never waits at the back of a large one.
 */
static void queue_add_entry(struct queue *queue, struct queue_entry *entry)
{
    list_init(&entry->coalesced);
    if (cache_get(&queue->cache, &entry->keyed.key, entry->pooling.out)) {
        queue->stats.cache_hits++;
        queue_end_entry(queue, entry);
        return;
    }
    queue->stats.cache_misses++;

    struct table_node *found = table_find(&queue->in_flight, &entry->keyed.key);
    struct queue_entry *same = found ? CONTAINER_OF(found, struct queue_entry, keyed) : NULL;
    if (same)
        list_append(&same->coalesced, &entry->coalesced);
    else
        table_put(&queue->in_flight, &entry->keyed);
    if (!same || same->state != ENTRY_RUNNING)
        batcher_add(&queue->batcher, entry->waiting, &entry->item);
}

/*
 * One large job at a time is not charged, or it would leave no room for other clients' small ones.
 * It needs the queue half empty: steady traffic would never leave it wholly so.
 */
bool queue_admit(struct queue *queue, struct job *job, struct error *err)
{
    bool fits = job->tokens <= queue->max_tokens - queue->charged_tokens;
    bool large = !fits || job->tokens > queue->max_tokens / 2;

    if (large && !queue->oversized && queue->charged_tokens <= queue->max_tokens / 2) {
        queue->oversized = job;
    } else if (fits) {
        queue->charged_tokens += job->tokens;
    } else {
        return error_set(
            err, ERROR_BUSY,
            "the queue is full: %zu tokens are waiting, it takes %zu, and this request has %zu",
            (size_t)queue->stats.queued_tokens, queue->max_tokens, job->tokens);
    }
    queue->stats.queued_tokens += job->tokens;
    job->references = job->entry_count + 1;
    for (size_t i = 0; i < job->entry_count; i++)
        queue_add_entry(queue, &job->entries[i]);
    queue_unref_job(queue, job);
    return true;
}

void queue_start_batch(struct queue *queue, struct running_batch *running, struct batch *batch)
{
    struct batcher_fill fill = {0};

    list_init(&running->entries);
    batch_clear(batch);
    for (struct batcher_item *item; (item = batcher_take(&queue->batcher, &fill));) {
        struct queue_entry *entry = CONTAINER_OF(item, struct queue_entry, item);

        entry->state = ENTRY_RUNNING;
        table_put(&queue->in_flight, &entry->keyed);
        list_for_each (node, &entry->coalesced)
            batcher_remove(&CONTAINER_OF(node, struct queue_entry, coalesced)->item);
        list_append(&running->entries, &entry->in_batch);
        batch_add_pooling(batch, &entry->pooling);
    }
    running->encoder = fill.encoder;
    running->cancelled = false;
    list_append(&queue->running_batches, &running->link);

    queue->stats.batches++;
    queue->stats.batch_sequences += batch->count;
    queue->stats.batch_tokens += batch->tokens;
    queue->stats.batch_room += max_size(batch->tokens, queue->batcher.batch_tokens);
    queue->stats.padding_rows += batch_rows(batch) - batch->tokens;
}

static void queue_cancel_if_unwanted(struct queue *queue, struct running_batch *running)
{
    list_for_each (node, &running->entries) {
        const struct queue_entry *entry = CONTAINER_OF(node, struct queue_entry, in_batch);

        if (!job_has_failed(entry->job) || !list_is_empty(&entry->coalesced))
            return;
    }
    /* They will have no results, so no new entry may coalesce with them. */
    list_for_each (node, &running->entries)
        table_remove(&queue->in_flight, &CONTAINER_OF(node, struct queue_entry, in_batch)->keyed);
    running->cancelled = true;
}

void queue_fail(struct queue *queue, struct job *job, const struct error *failure)
{
    if (job->references == 0 || job_has_failed(job))
        return;
    job->failure = *failure;
    job->references++;
    for (size_t i = 0; i < job->entry_count; i++) {
        if (job->entries[i].state == ENTRY_WAITING)
            queue_end_entry(queue, &job->entries[i]);
    }
    list_for_each (node, &queue->running_batches)
        queue_cancel_if_unwanted(queue, CONTAINER_OF(node, struct running_batch, link));
    queue_unref_job(queue, job);
}

static void queue_share_result(struct queue *queue, struct queue_entry *entry, size_t size)
{
    cache_put(&queue->cache, &entry->keyed.key, entry->pooling.out, size);
    queue->stats.cache_bytes = queue->cache.used;
    while (!list_is_empty(&entry->coalesced)) {
        memcpy(next_coalesced(entry)->pooling.out, entry->pooling.out, size);
        queue->stats.shared++;
        queue_end_entry(queue, next_coalesced(entry));
    }
}

static void queue_share_failure(struct queue *queue, struct queue_entry *entry,
                                const struct error *failure)
{
    while (!list_is_empty(&entry->coalesced))
        queue_fail(queue, next_coalesced(entry)->job, failure);
    queue_fail(queue, entry->job, failure);
}

void queue_finish_batch(struct queue *queue, struct running_batch *running,
                        const struct error *failure)
{
    static const struct error not_finite = {.kind = ERROR_SYSTEM, .message = NOT_FINITE_MESSAGE};
    size_t hidden = running->encoder->device->config->hidden;

    list_remove(&running->link);
    list_for_each (node, &running->entries) {
        struct queue_entry *entry = CONTAINER_OF(node, struct queue_entry, in_batch);
        size_t floats = entry->pooling.span_count * hidden;

        if (!failure && floats_are_finite(entry->pooling.out, floats))
            queue_share_result(queue, entry, floats * sizeof(float));
        else
            queue_share_failure(queue, entry, failure ? failure : &not_finite);
        queue_end_entry(queue, entry);
    }
}
