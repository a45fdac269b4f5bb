#include "context.h"

#include "syzencoder/base/macros.h"

enum { TASK_ROWS = 16 };

struct job {
    struct dropout dropout;
    float *out;
    const float *in;
    size_t rows, width;
};

static void drop_rows(void *context, size_t index, struct compute_context *ctx)
{
    const struct job *job = context;
    size_t end = min_size((index + 1) * TASK_ROWS, job->rows);

    for (size_t row = index * TASK_ROWS; row < end; row++) {
        ctx->kernels->drop(job->out + row * job->width, job->in + row * job->width,
                           dropout_branch(job->dropout, row), 0, job->width);
    }
}

void dropout_apply(struct compute_context *ctx, struct dropout dropout, float *out, const float *in,
                   size_t rows, size_t width)
{
    if (dropout.rate > 0 || out != in) {
        parallel_for(ctx, divide_up(rows, TASK_ROWS), drop_rows,
                     &(struct job){dropout, out, in, rows, width});
    }
}
