#include "syzencoder/kernels/tasks.h"

#include <stdatomic.h>

struct tasks {
    fallible_task *task;
    void *context;
    struct error *first_failure;
    atomic_bool failed;
};

static void run_task(void *context, size_t index, struct compute_context *ctx)
{
    struct tasks *tasks = context;
    struct error err;

    (void)ctx;
    if (!tasks->failed && !tasks->task(tasks->context, index, &err) &&
        !atomic_exchange(&tasks->failed, true))
        *tasks->first_failure = err;
}

bool tasks_run(struct backend *backend, size_t count, fallible_task *task, void *context,
               struct error *err)
{
    struct tasks tasks = {task, context, err, false};
    struct compute_context *ctx = compute_acquire(backend);

    parallel_for(ctx, count, run_task, &tasks);
    compute_release(ctx);
    return !tasks.failed;
}
