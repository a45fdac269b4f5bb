#include "context.h"

#include "syzencoder/base/macros.h"

#include <math.h>

enum { TASK_VALUES = 8192 };

static size_t values_in_task(size_t index, size_t count)
{
    return min_size(TASK_VALUES, count - index * TASK_VALUES);
}

struct activation {
    float *out;
    const float *in;
    size_t count;
};

static void gelu_task(void *context, size_t index, struct compute_context *ctx)
{
    const struct activation *job = context;
    size_t at = index * TASK_VALUES;

    ctx->kernels->gelu(job->out + at, job->in + at, values_in_task(index, job->count));
}

void gelu_of(struct compute_context *ctx, float *out, const float *in, size_t count)
{
    parallel_for(ctx, divide_up(count, TASK_VALUES), gelu_task,
                 &(struct activation){out, in, count});
}

static void gelu_backward_task(void *context, size_t index, struct compute_context *ctx)
{
    const struct activation *job = context;
    size_t at = index * TASK_VALUES;

    ctx->kernels->gelu_backward(job->out + at, job->out + at, job->in + at,
                                values_in_task(index, job->count));
}

void gelu_gradient(struct compute_context *ctx, float *gradient, const float *in, size_t count)
{
    parallel_for(ctx, divide_up(count, TASK_VALUES), gelu_backward_task,
                 &(struct activation){gradient, in, count});
}

/* No exponential is below 2^EXP2_FLOOR, so a loss is finite and at most about 42. */
static void cross_entropy_row(void *context, size_t row, struct compute_context *ctx)
{
    const struct cross_entropy *call = context;
    float *logits = call->logits + row * call->classes;
    float *target = logits + call->targets[row];

    ctx->kernels->add(logits, logits, call->bias, call->classes);

    float sum = ctx->kernels->exponentiate(logits, 1, call->classes);
    call->losses[row] = logf(sum / *target);
    ctx->kernels->scale(logits, logits, call->weight / sum, call->classes);
    *target -= call->weight;
}

void cross_entropy(struct compute_context *ctx, const struct cross_entropy *call)
{
    parallel_for(ctx, call->rows, cross_entropy_row, (void *)call);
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
