/*
 * A thread pool with one slot per thread that may compute. A leader is an outside thread that takes
 * a slot and runs parallel loops. The pool's helper threads take the free slots and share those
 * loops. So a lone leader gets every core, and many get one each.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

struct thread_pool;

/* `slot` is below the pool's size, and no two running tasks share one, so it can index scratch. */
typedef void thread_pool_task(void *context, size_t index, size_t slot);

struct thread_pool *thread_pool_new(size_t size, struct error *err);

/* Every leader must have left. */
void thread_pool_free(struct thread_pool *pool);

/* Waits for a slot. Helpers give theirs up as soon as their current tasks end. */
size_t thread_pool_join(struct thread_pool *pool);
void thread_pool_leave(struct thread_pool *pool, size_t slot);

/*
 * Runs `task` for every index below `count` and returns when all have ended. Each thread gets runs
 * of consecutive indexes, so a task may prefetch for the next.
 */
void thread_pool_run(struct thread_pool *pool, size_t slot, size_t count, thread_pool_task *task,
                     void *context);
