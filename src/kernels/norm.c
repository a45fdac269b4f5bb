#include "syzencoder/kernels/norm.h"

#include "packed.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/kernels/gemm.h"

enum { TASK_ROWS = 8 };

struct forward {
    const struct norm *norm;
    const struct norm_args *call;
    bool quantize;
};

static void forward_rows(void *context, size_t index, struct compute_context *ctx)
{
    const struct forward *job = context;
    const struct norm *norm = job->norm;
    const struct norm_args *call = job->call;
    size_t end = min_size((index + 1) * TASK_ROWS, call->rows);

    for (size_t row = index * TASK_ROWS; row < end; row++) {
        float *out = call->out + row * norm->width;

        ctx->kernels->normalize(out, call->in + row * norm->width, norm->gain, norm->bias,
                                norm->epsilon, norm->width);
        if (job->quantize)
            linear_quantize_row(ctx, call->reader, call->quantized, row, out);
    }
}

void norm_forward(struct compute_context *ctx, const struct norm *norm,
                  const struct norm_args *call)
{
    struct forward job = {norm, call, call->reader && linear_is_quantized(call->reader)};

    parallel_for(ctx, divide_up(call->rows, TASK_ROWS), forward_rows, &job);
    if (job.quantize)
        call->quantized->ready_for = call->reader;
}

struct backward {
    const struct norm *norm;
    const struct norm_backward_args *call;
};

static void backward_rows(void *context, size_t index, struct compute_context *ctx)
{
    const struct backward *job = context;
    const struct norm *norm = job->norm;
    const struct norm_backward_args *call = job->call;
    size_t end = min_size((index + 1) * TASK_ROWS, call->rows) * norm->width;

    for (size_t at = index * TASK_ROWS * norm->width; at < end; at += norm->width) {
        ctx->kernels->normalize_backward(call->gradient + at,
                                         call->scratch ? call->scratch + at : NULL, call->in + at,
                                         norm->gain, norm->epsilon, norm->width);
    }
}

void norm_backward(struct compute_context *ctx, const struct norm *norm,
                   const struct norm_backward_args *call)
{
    if (call->bias_gradient)
        add_column_sums(ctx, call->bias_gradient, call->gradient, call->rows, norm->width);
    parallel_for(ctx, divide_up(call->rows, TASK_ROWS), backward_rows,
                 &(struct backward){norm, call});
    if (call->gain_gradient)
        add_column_sums(ctx, call->gain_gradient, call->scratch, call->rows, norm->width);
}
