/* The operations that only training needs: GELU on its own, dropout, the loss and AdamW. */
#include "context.h"

#include "syzencoder/base/macros.h"

#include <math.h>

enum { TASK_VALUES = 8192, DROPOUT_ROWS = 16 };

static size_t values_in_task(size_t index, size_t count)
{
    return min_size(TASK_VALUES, count - index * TASK_VALUES);
}

struct gelu_loop {
    float *out;
    const float *in;
    size_t count;
};

static void gelu_forward_task(void *context, size_t index, struct compute_context *ctx)
{
    const struct gelu_loop *loop = context;
    size_t at = index * TASK_VALUES;

    ctx->kernels->gelu(loop->out + at, loop->in + at, values_in_task(index, loop->count));
}

void gelu_forward(struct compute_context *ctx, float *out, const float *in, size_t count)
{
    parallel_for(ctx, divide_up(count, TASK_VALUES), gelu_forward_task,
                 &(struct gelu_loop){out, in, count});
}

static void gelu_backward_task(void *context, size_t index, struct compute_context *ctx)
{
    const struct gelu_loop *loop = context;
    size_t at = index * TASK_VALUES;

    ctx->kernels->gelu_backward(loop->out + at, loop->out + at, loop->in + at,
                                values_in_task(index, loop->count));
}

void gelu_backward(struct compute_context *ctx, float *gradient, const float *in, size_t count)
{
    parallel_for(ctx, divide_up(count, TASK_VALUES), gelu_backward_task,
                 &(struct gelu_loop){gradient, in, count});
}

struct dropout_loop {
    struct dropout dropout;
    float *out;
    const float *in;
    size_t rows, width;
};

static void dropout_task(void *context, size_t index, struct compute_context *ctx)
{
    const struct dropout_loop *loop = context;
    size_t end = min_size((index + 1) * DROPOUT_ROWS, loop->rows);

    for (size_t row = index * DROPOUT_ROWS; row < end; row++) {
        ctx->kernels->drop(loop->out + row * loop->width, loop->in + row * loop->width,
                           dropout_branch(loop->dropout, row), 0, loop->width);
    }
}

void dropout_apply(struct compute_context *ctx, struct dropout dropout, float *out, const float *in,
                   size_t rows, size_t width)
{
    if (dropout.rate > 0 || out != in) {
        parallel_for(ctx, divide_up(rows, DROPOUT_ROWS), dropout_task,
                     &(struct dropout_loop){dropout, out, in, rows, width});
    }
}

/* No exponential is below 2^EXP2_FLOOR, so a loss is finite and at most about 42. */
static void cross_entropy_row(void *context, size_t row, struct compute_context *ctx)
{
    const struct cross_entropy *args = context;
    float *logits = args->logits + row * args->classes;
    float *target = logits + args->targets[row];

    ctx->kernels->add(logits, logits, args->bias, args->classes);

    float sum = ctx->kernels->exponentiate(logits, 1, args->classes);
    args->losses[row] = logf(sum / *target);
    ctx->kernels->scale(logits, logits, args->weight / sum, args->classes);
    *target -= args->weight;
}

void cross_entropy(struct compute_context *ctx, const struct cross_entropy *args)
{
    parallel_for(ctx, args->rows, cross_entropy_row, (void *)args);
}

static void adamw_task(void *context, size_t index, struct compute_context *ctx)
{
    const struct adamw *step = context;

    ctx->kernels->adamw(step, index * TASK_VALUES, values_in_task(index, step->count));
}

void adamw_update(struct compute_context *ctx, const struct adamw *step)
{
    parallel_for(ctx, divide_up(step->count, TASK_VALUES), adamw_task, (void *)step);
}
