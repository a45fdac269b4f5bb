#include "packed.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/span.h"

#include <assert.h>
#include <string.h>

enum {
    CONVERT_ROWS = 8, /* in one task */
    FINISH_ROWS = 12, /* at once, while as many more are prefetched */
};

/* A task makes one tile of out[rows][outputs]. Consecutive tasks take consecutive blocks. */
struct linear_loop {
    const struct linear *linear;
    const struct linear_args *args;
    size_t tile_rows;
    struct first_failure failure;
};

size_t converted_row_size(enum precision precision, size_t inputs)
{
    return precision == PRECISION_F32 ? 0 : quantized_width(inputs) * data_types[precision].size;
}

size_t linear_scratch_size(const struct backend_bounds *bounds)
{
    /* The scratch holds a tile while multiplying, and a block's floats and bytes while packing. */
    return (BLOCK_COLUMNS + BLOCK_COLUMNS / sizeof(float)) *
           max_size(BLOCK_ROWS, quantized_width(bounds->width));
}

void linear_convert_row(struct compute_context *ctx, const struct linear *linear,
                        struct converted_rows *out, size_t row, const float *values,
                        const float *upcoming)
{
    size_t K = linear->matmul->K;
    float *rotated = ctx->scratch.start;

    if (!linear_is_quantized(linear)) {
        ctx->kernels->round_to_bf16((uint16_t *)out->bytes + row * K, values, K);
        return;
    }
    if (linear->inputs < K) {
        memset(rotated + linear->inputs, 0, (K - linear->inputs) * sizeof *rotated);
        upcoming = values = memcpy(rotated, values, linear->inputs * sizeof *rotated);
    }
    out->scales[row] =
        ctx->kernels->rotate(rotated, values, linear->input_shift, linear->input_gain, K, upcoming);
    ctx->kernels->quantize(out->bytes + row * K, rotated, out->scales[row], K);
}

static void convert_rows(void *context, size_t index, struct compute_context *ctx)
{
    const struct linear_loop *loop = context;
    const struct linear_args *args = loop->args;
    size_t end = min_size((index + 1) * CONVERT_ROWS, args->rows);
    size_t inputs = loop->linear->inputs;

    for (size_t row = index * CONVERT_ROWS; row < end; row++) {
        linear_convert_row(ctx, loop->linear, args->converted, row, args->in + row * inputs,
                           args->in + min_size(row + 1, args->rows - 1) * inputs);
    }
}

/* A tile's rows lie far apart in the output, where the processor's own prefetcher cannot follow. */
static void prefetch_rows(const struct linear_loop *loop, struct span rows, size_t column)
{
    const struct linear_args *args = loop->args;
    const float *matrices[] = {args->out, args->residual == args->out ? NULL : args->residual,
                               args->before_gelu, args->gelu_slope_at};

    for (size_t m = 0; m < COUNT_OF(matrices); m++) {
        for (size_t row = rows.start; matrices[m] && row < rows.end; row++) {
#pragma GCC unroll 4
            for (size_t i = 0; i < BLOCK_COLUMNS; i += PANEL)
                __builtin_prefetch(matrices[m] + row * loop->linear->outputs + column + i, 0,
                                   SECOND_LEVEL);
        }
    }
}

/* Takes sums[rows][BLOCK_COLUMNS] through the bias, dropout, residual and GELU. */
static void finish_rows(const struct linear_loop *loop, const struct kernels *kernels, float *sums,
                        struct span rows, size_t column)
{
    const struct linear *linear = loop->linear;
    const struct linear_args *args = loop->args;
    size_t at = rows.start * linear->outputs + column;
    struct tile_finish tile = {
        .sums = sums,
        .rows = span_length(rows),
        .columns = min_size(BLOCK_COLUMNS, linear->outputs - column),
        .stride = linear->outputs,
        .bias = linear->bias + column,
        .residual = args->residual ? args->residual + at : NULL,
        .before_gelu = args->before_gelu ? args->before_gelu + at : NULL,
        .gelu = args->gelu,
        .rough = linear_converts_input(linear),
        .gelu_slope_at = args->gelu_slope_at ? args->gelu_slope_at + at : NULL,
        .out = args->out + at,
    };

    if (linear_is_quantized(linear)) {
        assert(args->dropout.rate == 0);
        tile.row_scales = args->converted->scales + rows.start;
        tile.column_steps = linear->column_steps + column;
        tile.column_sums = linear->column_sums + column;
    } else if (args->dropout.rate > 0) {
        for (size_t row = rows.start; row < rows.end; row++, sums += BLOCK_COLUMNS) {
            kernels->add(sums, sums, tile.bias, tile.columns);
            kernels->drop(sums, sums, dropout_branch(args->dropout, row), column, tile.columns);
        }
        tile.bias = NULL;
    }
    kernels->finish(&tile);
}

/* The `most` rows from `start` on, or as many of them as come before `end`. */
static struct span rows_from(size_t start, size_t most, size_t end)
{
    return (struct span){start, min_size(start + most, end)};
}

/* A strip at a time, so that its sums are still in cache, and its stores drain during the next. */
static void make_tile(void *context, size_t index, struct compute_context *ctx)
{
    struct linear_loop *loop = context;
    const struct linear *linear = loop->linear;
    const struct linear_args *args = loop->args;
    const struct matmul *matmul = linear->matmul;
    size_t block = index % linear->block_count, column = block * BLOCK_COLUMNS;
    struct span tile =
        rows_from(index / linear->block_count * loop->tile_rows, loop->tile_rows, args->rows);
    const char *in = linear_converts_input(linear) ? (const char *)args->converted->bytes
                                                   : (const char *)args->in;
    struct matmul_args strip = {
        .out = ctx->scratch.start,
        .block = linear_block(linear, block),
        .upcoming = {linear_block(linear, (block + 1) % linear->block_count),
                     matmul->block_size / divide_up(span_length(tile), matmul->strip_rows)},
    };
    struct error err;

    for (size_t first = tile.start; first < tile.end; first += strip.M) {
        strip.M = min_size(matmul->strip_rows, tile.end - first);
        strip.in = in + first * matmul->K * data_types[matmul->precision].size;

        size_t end = first + strip.M;
        prefetch_rows(loop, rows_from(first, FINISH_ROWS, end), column);
        if (!matmul->methods->multiply(matmul, ctx, &strip, &err)) {
            report_failure(&loop->failure, &err);
            return;
        }
        for (size_t row = first; row < end; row += FINISH_ROWS) {
            prefetch_rows(loop, rows_from(row + FINISH_ROWS, FINISH_ROWS, end), column);
            finish_rows(loop, ctx->kernels, strip.out + (row - first) * BLOCK_COLUMNS,
                        rows_from(row, FINISH_ROWS, end), column);
        }
        strip.upcoming.start += strip.upcoming.size;
    }
}

/* Tall tiles read the weights least often, but there must be enough tiles for every thread. */
static size_t choose_tile_rows(size_t rows, size_t blocks, size_t threads)
{
    enum { WHOLE_STRIPS = 12, SHORTEST = 48, TILES_PER_THREAD = 2 };
    size_t bands =
        max_size(divide_up(rows, BLOCK_ROWS), divide_up(TILES_PER_THREAD * threads, blocks));

    return max_size(round_up(divide_up(rows, bands), WHOLE_STRIPS), SHORTEST);
}

bool linear_apply(struct compute_context *ctx, const struct linear *linear,
                  const struct linear_args *args, struct error *err)
{
    struct linear_loop loop = {
        .linear = linear,
        .args = args,
        .tile_rows =
            choose_tile_rows(args->rows, linear->block_count, ctx->backend->choices.threads),
        .failure.err = err,
    };

    assert(args->rows % ROW_MULTIPLE == 0);
    if (linear_converts_input(linear)) {
        if (args->converted->ready_for != linear)
            parallel_for(ctx, divide_up(args->rows, CONVERT_ROWS), convert_rows, &loop);
        args->converted->ready_for = NULL;
    }
    parallel_for(ctx, divide_up(args->rows, loop.tile_rows) * linear->block_count, make_tile,
                 &loop);
    return !loop.failure.failed;
}
