/* The inside of a backend, for this folder's operations. */
#pragma once

#include "kernels.h"

#include "syzencoder/base/memory.h"
#include "thread_pool.h"

#include <pthread.h>
#include <stdatomic.h>

struct compute_context {
    struct backend *backend;
    const struct kernels *kernels;
    size_t slot;
    struct pages scratch; /* private to the running task */
};

struct backend {
    struct backend_settings choices;
    struct kernels kernels;
    struct thread_pool *pool;
    struct compute_context *contexts;
    pthread_mutex_t matmuls_lock;
    struct matmul *matmuls; /* a list with one entry for each K and precision in use */
};

/* How much of a compute context's scratch each operation needs, in floats. */
size_t attention_scratch_size(const struct backend_bounds *bounds);
size_t linear_scratch_size(const struct backend_bounds *bounds);

/* Keeps the first error that any of a loop's tasks reports. */
struct first_failure {
    atomic_bool failed;
    struct error *err;
};

static inline void report_failure(struct first_failure *first, const struct error *err)
{
    if (!atomic_exchange(&first->failed, true))
        *first->err = *err;
}
