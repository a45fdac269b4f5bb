#include "thread_pool.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/list.h"
#include "syzencoder/base/memory.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

/*
 * A pass is hundreds of loops with microseconds between them, and waking a sleeper takes longer
 * than that. So a thread in the middle of a pass polls for this long before it sleeps.
 */
#define POLL_SECONDS 100e-6

enum { MOST_SHARES = 64 };

/* The indexes that one slot starts on. No two counters share a cache line. */
struct share {
    atomic_size_t next;
    size_t end;
    char padding[64 - 2 * sizeof(size_t)];
};

/* Lives on its leader's stack. */
struct parallel_loop {
    struct list link;
    thread_pool_task *task;
    void *context;
    size_t count;
    struct share *shares;
    size_t share_count;
    atomic_bool drained; /* every task has been taken */
    atomic_size_t helpers;
};

/* `lock` guards every change. The atomics are also read without it, as hints. */
struct thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t loop_opened;
    pthread_cond_t slot_freed;
    pthread_cond_t helper_left;
    struct list loops;
    size_t size;
    size_t *free_slots;
    size_t free_count;
    atomic_size_t leaders; /* with a slot or waiting for one */
    atomic_size_t waiting_leaders;
    size_t next_ticket; /* slots go to leaders in FIFO order, or a busy one would starve others */
    size_t now_serving;
    atomic_size_t loops_opened;
    bool stopping;
    pthread_t *helpers;
    size_t helper_count;
};

/*
 * A slot takes the same part of every loop, so it finds in its cache what it wrote in the last one
 * and the weights that it prefetched. Then it helps with the other parts, so that all end together.
 * It stops early if `interruptions` is set and not zero.
 */
static void run_shares(struct parallel_loop *loop, size_t slot, const atomic_size_t *interruptions)
{
    for (size_t i = 0; i < loop->share_count; i++) {
        struct share *share = &loop->shares[(slot + i) % loop->share_count];

        while (share->next < share->end) {
            if (interruptions && *interruptions > 0)
                return;

            size_t index = share->next++;
            if (index < share->end)
                loop->task(loop->context, index, slot);
        }
    }
    loop->drained = true;
}

/* Returns whether `value` stopped being `seen` in time. */
static bool poll_for_change(const atomic_size_t *value, size_t seen)
{
    double deadline = clock_seconds() + POLL_SECONDS;

    while (*value == seen) {
        if (clock_seconds() > deadline)
            return false;
        sched_yield();
    }
    return true;
}

static void release_slot(struct thread_pool *pool, size_t slot)
{
    pool->free_slots[pool->free_count++] = slot;
    pthread_cond_broadcast(&pool->slot_freed);
}

static struct parallel_loop *least_helped_loop(struct thread_pool *pool)
{
    struct parallel_loop *best = NULL;

    if (pool->free_count <= pool->waiting_leaders)
        return NULL;
    list_for_each (node, &pool->loops) {
        struct parallel_loop *loop = CONTAINER_OF(node, struct parallel_loop, link);

        if (!loop->drained && (!best || loop->helpers < best->helpers))
            best = loop;
    }
    return best;
}

/* Called with the lock, which it drops while it works. */
static void help(struct thread_pool *pool, struct parallel_loop *loop)
{
    size_t slot = pool->free_slots[--pool->free_count];

    loop->helpers++;
    pthread_mutex_unlock(&pool->lock);
    run_shares(loop, slot, &pool->waiting_leaders);
    pthread_mutex_lock(&pool->lock);
    release_slot(pool, slot);
    if (--loop->helpers == 0)
        pthread_cond_broadcast(&pool->helper_left);
}

static void *helper_main(void *argument)
{
    struct thread_pool *pool = argument;
    bool just_helped = false;

    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        struct parallel_loop *loop = least_helped_loop(pool);

        if (loop) {
            help(pool, loop);
            just_helped = true;
        } else if (just_helped && pool->leaders < pool->size) {
            size_t seen = pool->loops_opened;

            pthread_mutex_unlock(&pool->lock);
            just_helped = poll_for_change(&pool->loops_opened, seen);
            pthread_mutex_lock(&pool->lock);
        } else {
            pthread_cond_wait(&pool->loop_opened, &pool->lock);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void open_loop(struct thread_pool *pool, struct parallel_loop *loop)
{
    pthread_mutex_lock(&pool->lock);
    list_append(&pool->loops, &loop->link);
    size_t wanted = min_size(pool->free_count, loop->count - 1);
    pthread_mutex_unlock(&pool->lock);

    pool->loops_opened++;
    while (wanted-- > 0)
        pthread_cond_signal(&pool->loop_opened);
}

static void close_loop(struct thread_pool *pool, struct parallel_loop *loop)
{
    size_t helpers;

    while ((helpers = loop->helpers) > 0 && poll_for_change(&loop->helpers, helpers))
        continue;

    pthread_mutex_lock(&pool->lock);
    list_remove(&loop->link);
    while (loop->helpers > 0)
        pthread_cond_wait(&pool->helper_left, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

void thread_pool_run(struct thread_pool *pool, size_t slot, size_t count, thread_pool_task *task,
                     void *context)
{
    if (count < 2 || pool->leaders >= pool->size) {
        for (size_t index = 0; index < count; index++)
            task(context, index, slot);
        return;
    }

    struct share shares[MOST_SHARES];
    size_t share_count = min_size(pool->size, MOST_SHARES);
    struct parallel_loop loop = {.task = task,
                                 .context = context,
                                 .count = count,
                                 .shares = shares,
                                 .share_count = share_count};

    for (size_t i = 0; i < share_count; i++) {
        atomic_init(&shares[i].next, i * count / share_count);
        shares[i].end = (i + 1) * count / share_count;
    }
    open_loop(pool, &loop);
    run_shares(&loop, slot, NULL);
    close_loop(pool, &loop);
}

size_t thread_pool_join(struct thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    size_t ticket = pool->next_ticket++;

    pool->leaders++;
    while (pool->free_count == 0 || ticket != pool->now_serving) {
        pool->waiting_leaders++;
        pthread_cond_wait(&pool->slot_freed, &pool->lock);
        pool->waiting_leaders--;
    }
    size_t slot = pool->free_slots[--pool->free_count];
    if (++pool->now_serving != pool->next_ticket)
        pthread_cond_broadcast(&pool->slot_freed);
    pthread_mutex_unlock(&pool->lock);
    return slot;
}

void thread_pool_leave(struct thread_pool *pool, size_t slot)
{
    pthread_mutex_lock(&pool->lock);
    pool->leaders--;
    release_slot(pool, slot);
    pthread_mutex_unlock(&pool->lock);
}

static bool start_helpers(struct thread_pool *pool, struct error *err)
{
    pool->free_slots = memory_new(pool->size, sizeof *pool->free_slots, err);
    pool->helpers = memory_new(pool->size, sizeof *pool->helpers, err);
    if (!pool->free_slots || !pool->helpers)
        return false;
    for (size_t slot = pool->size; slot-- > 0;)
        pool->free_slots[pool->free_count++] = slot;

    /* Helpers have nothing to do without a leader, who takes one slot. */
    for (; pool->helper_count + 1 < pool->size; pool->helper_count++) {
        errno = pthread_create(&pool->helpers[pool->helper_count], NULL, helper_main, pool);
        if (errno)
            return error_from_errno(err, "cannot start %zu threads", pool->size);
    }
    return true;
}

struct thread_pool *thread_pool_new(size_t size, struct error *err)
{
    struct thread_pool *pool = memory_new(1, sizeof *pool, err);

    if (!pool)
        return NULL;
    pool->size = size;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->loop_opened, NULL);
    pthread_cond_init(&pool->slot_freed, NULL);
    pthread_cond_init(&pool->helper_left, NULL);
    list_init(&pool->loops);
    if (!start_helpers(pool, err)) {
        thread_pool_free(pool);
        return NULL;
    }
    return pool;
}

void thread_pool_free(struct thread_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->loop_opened);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i], NULL);

    pthread_cond_destroy(&pool->helper_left);
    pthread_cond_destroy(&pool->slot_freed);
    pthread_cond_destroy(&pool->loop_opened);
    pthread_mutex_destroy(&pool->lock);
    free(pool->helpers);
    free(pool->free_slots);
    free(pool);
}
