#include "packed.h"

#include "syzencoder/base/macros.h"

#include <assert.h>
#include <string.h>

enum {
    CONVERT_ROWS = 8, /* in one task */
    ROWS_TO_PREFETCH = 8,
    SECOND_LEVEL = 2, /* the cache level, as __builtin_prefetch() numbers it */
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
                        struct converted_rows *out, size_t row, const float *values)
{
    size_t K = linear->matmul->K;
    float *rotated = ctx->scratch.start;

    if (!linear_is_quantized(linear)) {
        ctx->kernels->round_to_bf16((uint16_t *)out->bytes + row * K, values, K);
        return;
    }
    if (linear->inputs < K) {
        memset(rotated + linear->inputs, 0, (K - linear->inputs) * sizeof *rotated);
        values = memcpy(rotated, values, linear->inputs * sizeof *rotated);
    }
    ctx->kernels->rotate(rotated, values, linear->input_shift, linear->input_gain, K);
    out->scales[row] = ctx->kernels->quantize(out->bytes + row * K, rotated, K);
}

static void convert_rows(void *context, size_t index, struct compute_context *ctx)
{
    const struct linear_loop *loop = context;
    const struct linear_args *args = loop->args;
    size_t end = min_size((index + 1) * CONVERT_ROWS, args->rows);

    for (size_t row = index * CONVERT_ROWS; row < end; row++) {
        linear_convert_row(ctx, loop->linear, args->converted, row,
                           args->in + row * loop->linear->inputs);
    }
}

/* A tile's rows lie far apart in the output, where the processor's own prefetcher cannot follow. */
static void prefetch_row(const float *matrix, size_t at)
{
    for (size_t i = 0; matrix && i < BLOCK_COLUMNS; i += 16)
        __builtin_prefetch(matrix + at + i, 0, SECOND_LEVEL);
}

/* One row of a tile, sums[BLOCK_COLUMNS], through the bias, dropout, residual and GELU. */
static void apply_epilogue(const struct linear_loop *loop, const struct kernels *kernels,
                           const float *sums, size_t row, size_t column)
{
    const struct linear *linear = loop->linear;
    const struct linear_args *args = loop->args;
    size_t n = min_size(BLOCK_COLUMNS, linear->outputs - column);
    size_t at = row * linear->outputs + column;
    float *out = args->out + at;
    /* Stores to `out` wait for memory, so only the last step writes there. */
    float spare[BLOCK_COLUMNS];
    bool activated = args->gelu || args->gelu_slope_at;
    float *summed = activated ? spare : out;
    float *biased = args->residual ? spare : summed;

    if (linear_is_quantized(linear)) {
        struct column_scales scales = {linear->column_steps + column, linear->column_sums + column,
                                       linear->bias + column};

        kernels->dequantize(biased, sums, args->converted->scales[row], &scales, n);
    } else {
        kernels->add(biased, sums, linear->bias + column, n);
    }
    if (args->dropout.rate > 0)
        kernels->drop(biased, biased, dropout_branch(args->dropout, row), column, n);
    if (args->residual)
        kernels->add(summed, biased, args->residual + at, n);
    if (args->before_gelu)
        memcpy(args->before_gelu + at, summed, n * sizeof *out);
    if (args->gelu)
        kernels->gelu(out, summed, n);
    else if (args->gelu_slope_at)
        kernels->gelu_backward(out, summed, args->gelu_slope_at + at, n);
}

static void make_tile(void *context, size_t index, struct compute_context *ctx)
{
    struct linear_loop *loop = context;
    const struct linear *linear = loop->linear;
    const struct linear_args *args = loop->args;
    const struct matmul *matmul = linear->matmul;
    size_t block = index % linear->block_count;
    size_t column = block * BLOCK_COLUMNS;
    size_t first = index / linear->block_count * loop->tile_rows;
    struct matmul_args tile = {
        .out = ctx->scratch.start,
        .M = min_size(loop->tile_rows, args->rows - first),
        .block = linear_block(linear, block),
        .upcoming = linear_block(linear, (block + 1) % linear->block_count),
    };
    struct error err;

    if (linear_converts_input(linear))
        tile.in = args->converted->bytes + first * matmul->K * data_types[matmul->precision].size;
    else
        tile.in = args->in + first * matmul->K;
    if (!matmul->methods->multiply(matmul, ctx, &tile, &err)) {
        report_failure(&loop->failure, &err);
        return;
    }

    for (size_t i = 0; i < tile.M; i++) {
        if (i + ROWS_TO_PREFETCH < tile.M) {
            size_t ahead = (first + i + ROWS_TO_PREFETCH) * linear->outputs + column;

            prefetch_row(args->out, ahead);
            prefetch_row(args->residual, ahead);
            prefetch_row(args->before_gelu, ahead);
            prefetch_row(args->gelu_slope_at, ahead);
        }
        apply_epilogue(loop, ctx->kernels, tile.out + i * BLOCK_COLUMNS, first + i, column);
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
