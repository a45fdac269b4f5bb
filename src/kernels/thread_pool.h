/*
 * A fixed number of seats, one per core that we may use. A thread computes only while it holds a
 * seat. A leader takes one and runs parallel loops; the team's own helper threads fill the seats
 * that are left and share those loops. So a lone leader gets every core, and many get one each.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

struct thread_pool;

/*
 * `seat` is below the team's size, and no two running tasks have the same: use it to pick scratch.
 */
typedef void thread_pool_task(void *context, size_t index, size_t slot);

struct thread_pool *thread_pool_new(size_t size, struct error *err);

/* Every leader must have left. */
void thread_pool_free(struct thread_pool *pool);

/* Waits for a seat. Helpers give theirs up as soon as their current tasks end. */
size_t thread_pool_join(struct thread_pool *pool);
void thread_pool_leave(struct thread_pool *pool, size_t slot);

/*
 * Runs `task` for every index below `count` and returns when all have ended. Each thread gets runs
 * of consecutive indexes, so a task may prefetch for the next.
 */
void thread_pool_run(struct thread_pool *pool, size_t slot, size_t count, thread_pool_task *task,
                     void *context);
