#include "syzencoder/kernels/norm.h"

#include "packed.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/kernels/gemm.h"

enum { TASK_ROWS = 8 };

struct norm_loop {
    const struct norm *norm;
    const struct norm_args *args;
    bool convert;
};

static void forward_rows(void *context, size_t index, struct compute_context *ctx)
{
    const struct norm_loop *loop = context;
    const struct norm *norm = loop->norm;
    const struct norm_args *args = loop->args;
    size_t end = min_size((index + 1) * TASK_ROWS, args->rows);

    for (size_t row = index * TASK_ROWS; row < end; row++) {
        float *out = args->out + row * norm->width;

        ctx->kernels->normalize(out, args->in + row * norm->width, norm->gain, norm->bias,
                                norm->epsilon, norm->width);
        if (loop->convert)
            linear_convert_row(ctx, args->reader, args->converted, row, out,
                               args->in + min_size(row + 1, args->rows - 1) * norm->width);
    }
}

void norm_forward(struct compute_context *ctx, const struct norm *norm,
                  const struct norm_args *args)
{
    struct norm_loop loop = {norm, args, args->reader && linear_converts_input(args->reader)};

    parallel_for(ctx, divide_up(args->rows, TASK_ROWS), forward_rows, &loop);
    if (loop.convert)
        args->converted->ready_for = args->reader;
}

struct norm_backward_loop {
    const struct norm *norm;
    const struct norm_backward_args *args;
};

static void backward_rows(void *context, size_t index, struct compute_context *ctx)
{
    const struct norm_backward_loop *loop = context;
    const struct norm *norm = loop->norm;
    const struct norm_backward_args *args = loop->args;
    size_t end = min_size((index + 1) * TASK_ROWS, args->rows) * norm->width;

    for (size_t at = index * TASK_ROWS * norm->width; at < end; at += norm->width) {
        ctx->kernels->normalize_backward(args->gradient + at,
                                         args->scratch ? args->scratch + at : NULL, args->in + at,
                                         norm->gain, norm->epsilon, norm->width);
    }
}

void norm_backward(struct compute_context *ctx, const struct norm *norm,
                   const struct norm_backward_args *args)
{
    if (args->bias_gradient)
        add_column_sums(ctx, args->bias_gradient, args->gradient, args->rows, norm->width);
    parallel_for(ctx, divide_up(args->rows, TASK_ROWS), backward_rows,
                 &(struct norm_backward_loop){norm, args});
    if (args->gain_gradient)
        add_column_sums(ctx, args->gain_gradient, args->scratch, args->rows, norm->width);
}
