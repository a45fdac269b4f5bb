#include "queue.h"

#include "syzencoder/base/floats.h"

#include <string.h>

enum { IN_FLIGHT_BUCKETS = 4096 };

bool queue_init(struct queue *queue, const struct engine_settings *settings, size_t batch_tokens,
                struct engine_stats *stats, struct error *err)
{
    *queue = (struct queue){.budget = settings->queue_tokens, .stats = stats};
    batcher_init(&queue->batcher, batch_tokens);
    list_init(&queue->assignments);
    return cache_init(&queue->cache, settings->cache_mb * MIB, err) &&
           table_init(&queue->in_flight, IN_FLIGHT_BUCKETS, err);
}

void queue_release(struct queue *queue)
{
    cache_release(&queue->cache);
    table_release(&queue->in_flight);
}

static struct task *next_twin(const struct task *task)
{
    return CONTAINER_OF(task->twins.next, struct task, twins);
}

/* The job's owner may free it as soon as it ends, so a loop over its tasks keeps one more open. */
static void close_one(struct queue *queue, struct job *job)
{
    if (--job->open_tasks > 0)
        return;
    if (queue->oversized == job)
        queue->oversized = NULL;
    job->ended(job->data);
}

static void end_task(struct queue *queue, struct task *task)
{
    if (table_remove(&queue->in_flight, &task->keyed) && !list_is_empty(&task->twins))
        table_put(&queue->in_flight, &next_twin(task)->keyed);
    list_remove(&task->twins);
    batcher_remove(&task->item);
    task->state = TASK_ENDED;
    queue->stats->queued_tokens -= task->item.length;
    if (task->job != queue->oversized)
        queue->charged -= task->item.length;
    close_one(queue, task->job);
}

/*
 * Twins all wait in their own lanes, and whichever is reached first runs for the rest. So a small
 * request never inherits a place at the back of a large one.
 */
static void enter_task(struct queue *queue, struct task *task)
{
    list_init(&task->twins);
    if (cache_get(&queue->cache, &task->keyed.key, task->pooling.out)) {
        queue->stats->cache_hits++;
        end_task(queue, task);
        return;
    }
    queue->stats->cache_misses++;

    struct table_entry *found = table_find(&queue->in_flight, &task->keyed.key);
    struct task *twin = found ? CONTAINER_OF(found, struct task, keyed) : NULL;
    if (twin)
        list_append(&twin->twins, &task->twins);
    else
        table_put(&queue->in_flight, &task->keyed);
    if (!twin || twin->state != TASK_RUNNING)
        batcher_add(&queue->batcher, &task->job->lane, &task->item);
}

/* A large job must not need the queue quite empty, which steady traffic would never leave it. */
static bool takes_oversized(const struct queue *queue)
{
    return !queue->oversized && queue->charged <= queue->budget / 2;
}

bool queue_admit(struct queue *queue, struct job *job, struct error *err)
{
    bool fits = job->tokens <= queue->budget - queue->charged;
    /* Charged in full, one large job would leave no room for other clients' small ones. */
    bool oversized = (!fits || job->tokens > queue->budget / 2) && takes_oversized(queue);

    if (!fits && !oversized) {
        return error_set(
            err, ERROR_BUSY,
            "the queue is full: %zu tokens are waiting, it takes %zu, and this request "
            "has %zu",
            queue->stats->queued_tokens, queue->budget, job->tokens);
    }
    if (oversized)
        queue->oversized = job;
    else
        queue->charged += job->tokens;
    queue->stats->queued_tokens += job->tokens;

    job->open_tasks = job->task_count + 1;
    for (size_t i = 0; i < job->task_count; i++)
        enter_task(queue, &job->tasks[i]);
    close_one(queue, job);
    return true;
}

static void start_task(struct queue *queue, struct task *task)
{
    task->state = TASK_RUNNING;
    table_put(&queue->in_flight, &task->keyed);
    for (struct task *twin = next_twin(task); twin != task; twin = next_twin(twin))
        batcher_remove(&twin->item);
}

void queue_assign(struct queue *queue, struct assignment *assignment, struct batch *batch)
{
    struct batcher_fill fill = {0};
    struct batcher_item *item;

    list_init(&assignment->tasks);
    batch_clear(batch);
    while ((item = batcher_take(&queue->batcher, &fill))) {
        struct task *task = CONTAINER_OF(item, struct task, item);

        start_task(queue, task);
        list_append(&assignment->tasks, &task->in_batch);
        batch_add_pooling(batch, &task->pooling);
    }
    assignment->encoder = fill.kind;
    assignment->unwanted = false;
    list_append(&queue->assignments, &assignment->link);

    queue->stats->batches++;
    queue->stats->batch_sequences += batch->count;
    queue->stats->batch_tokens += batch->tokens;
    queue->stats->batch_room += max_size(batch->tokens, queue->batcher.budget);
    queue->stats->padding_rows += batch_rows(batch) - batch->tokens;
}

static void stop_if_unwanted(struct queue *queue, struct assignment *assignment)
{
    list_for_each (node, &assignment->tasks) {
        const struct task *task = CONTAINER_OF(node, struct task, in_batch);

        if (!job_has_failed(task->job) || !list_is_empty(&task->twins))
            return;
    }
    /* Out of the table, no newcomer can come to depend on them. */
    list_for_each (node, &assignment->tasks)
        table_remove(&queue->in_flight, &CONTAINER_OF(node, struct task, in_batch)->keyed);
    assignment->unwanted = true;
}

void queue_fail(struct queue *queue, struct job *job, const struct error *failure)
{
    if (job->open_tasks == 0 || job_has_failed(job))
        return;
    job->failure = *failure;
    job->open_tasks++;
    for (struct task *task = job->tasks; task < job->tasks + job->task_count; task++) {
        if (task->state == TASK_WAITING)
            end_task(queue, task);
    }
    list_for_each (node, &queue->assignments)
        stop_if_unwanted(queue, CONTAINER_OF(node, struct assignment, link));
    close_one(queue, job);
}

static void deliver(struct queue *queue, struct task *task)
{
    size_t size = task_floats(task) * sizeof(float);

    cache_put(&queue->cache, &task->keyed.key, task->pooling.out, size);
    queue->stats->cache_bytes = queue->cache.used;
    while (!list_is_empty(&task->twins)) {
        memcpy(next_twin(task)->pooling.out, task->pooling.out, size);
        queue->stats->shared++;
        end_task(queue, next_twin(task));
    }
}

static void fail_with_twins(struct queue *queue, struct task *task, const struct error *failure)
{
    while (!list_is_empty(&task->twins))
        queue_fail(queue, next_twin(task)->job, failure);
    queue_fail(queue, task->job, failure);
}

void queue_complete(struct queue *queue, struct assignment *assignment, const struct error *failure)
{
    static const struct error not_finite = {.kind = ERROR_SYSTEM, .message = NOT_FINITE_MESSAGE};

    list_remove(&assignment->link);
    list_for_each (node, &assignment->tasks) {
        struct task *task = CONTAINER_OF(node, struct task, in_batch);

        if (!failure && floats_are_finite(task->pooling.out, task_floats(task)))
            deliver(queue, task);
        else
            fail_with_twins(queue, task, failure ? failure : &not_finite);
        end_task(queue, task);
    }
}
