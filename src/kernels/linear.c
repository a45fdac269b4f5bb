#include "packed.h"

#include "syzencoder/base/macros.h"

#include <assert.h>
#include <string.h>

enum {
    QUANTIZE_ROWS = 8, /* in one task */
    ROWS_TO_PREFETCH = 8,
    SECOND_LEVEL = 2, /* of cache, as __builtin_prefetch() names it */
};

/* One task makes one tile. Consecutive tasks take consecutive blocks of weights. */
struct application {
    const struct linear *linear;
    const struct linear_args *call;
    size_t tile_rows;
    struct first_failure failure;
};

size_t quantized_width(size_t inputs)
{
    return round_up(inputs, ROTATION);
}

size_t linear_scratch_size(const struct backend_bounds *bounds)
{
    /* A tile while multiplying; a plain block and a row while packing. */
    return (BLOCK_COLUMNS + 1) * max_size(BLOCK_ROWS, quantized_width(bounds->width));
}

void linear_quantize_row(struct compute_context *ctx, const struct linear *linear,
                         struct quantized_rows *out, size_t row, const float *values)
{
    size_t depth = linear->product->depth;
    float *rotated = ctx->scratch.start;

    if (linear->inputs < depth) {
        memset(rotated + linear->inputs, 0, (depth - linear->inputs) * sizeof *rotated);
        values = memcpy(rotated, values, linear->inputs * sizeof *rotated);
    }
    ctx->kernels->rotate(rotated, values, linear->input_shift, linear->input_gain, depth);
    out->scales[row] = ctx->kernels->quantize(out->bytes + row * depth, rotated, depth);
}

static void quantize_rows(void *context, size_t index, struct compute_context *ctx)
{
    const struct application *job = context;
    const struct linear_args *call = job->call;
    size_t end = min_size((index + 1) * QUANTIZE_ROWS, call->rows);

    for (size_t row = index * QUANTIZE_ROWS; row < end; row++) {
        linear_quantize_row(ctx, job->linear, call->quantized, row,
                            call->in + row * job->linear->inputs);
    }
}

/* A tile's rows lie far apart in the output, where the processor's own prefetcher cannot follow. */
static void prefetch_piece(const float *matrix, size_t at)
{
    for (size_t i = 0; matrix && i < BLOCK_COLUMNS; i += 16)
        __builtin_prefetch(matrix + at + i, 0, SECOND_LEVEL);
}

static void finish_row(const struct application *job, const struct kernels *kernels,
                       const float *products, size_t row, size_t column)
{
    const struct linear *linear = job->linear;
    const struct linear_args *call = job->call;
    size_t n = min_size(BLOCK_COLUMNS, linear->outputs - column);
    size_t at = row * linear->outputs + column;
    float *out = call->out + at;
    /* Stores to `out` wait for memory, so only the last step writes there. */
    float spare[BLOCK_COLUMNS];
    bool activated = call->gelu || call->gelu_slope_at;
    float *summed = activated ? spare : out;
    float *biased = call->residual ? spare : summed;

    if (linear_is_quantized(linear)) {
        struct column_scales scales = {linear->column_steps + column, linear->column_sums + column,
                                       linear->bias + column};

        kernels->dequantize(biased, products, call->quantized->scales[row], &scales, n);
    } else {
        kernels->add(biased, products, linear->bias + column, n);
    }
    if (call->dropout.rate > 0)
        kernels->drop(biased, biased, dropout_branch(call->dropout, row), column, n);
    if (call->residual)
        kernels->add(summed, biased, call->residual + at, n);
    if (call->before_gelu)
        memcpy(call->before_gelu + at, summed, n * sizeof *out);
    if (call->gelu)
        kernels->gelu(out, summed, n);
    else if (call->gelu_slope_at)
        kernels->gelu_backward(out, summed, call->gelu_slope_at + at, n);
}

static void make_tile(void *context, size_t index, struct compute_context *ctx)
{
    struct application *job = context;
    const struct linear *linear = job->linear;
    const struct linear_args *call = job->call;
    const struct matmul *product = linear->product;
    size_t block = index % linear->block_count;
    size_t column = block * BLOCK_COLUMNS;
    size_t first = index / linear->block_count * job->tile_rows;
    struct matmul_args piece = {
        .tile = ctx->scratch.start,
        .rows = min_size(job->tile_rows, call->rows - first),
        .block = linear_block(linear, block),
        .upcoming = linear_block(linear, (block + 1) % linear->block_count),
    };
    struct error err;

    if (linear_is_quantized(linear))
        piece.in = call->quantized->bytes + first * product->depth;
    else
        piece.in = call->in + first * product->depth;
    if (!product->methods->multiply(product, ctx, &piece, &err)) {
        report_failure(&job->failure, &err);
        return;
    }

    for (size_t i = 0; i < piece.rows; i++) {
        if (i + ROWS_TO_PREFETCH < piece.rows) {
            size_t ahead = (first + i + ROWS_TO_PREFETCH) * linear->outputs + column;

            prefetch_piece(call->out, ahead);
            prefetch_piece(call->residual, ahead);
            prefetch_piece(call->before_gelu, ahead);
            prefetch_piece(call->gelu_slope_at, ahead);
        }
        finish_row(job, ctx->kernels, piece.tile + i * BLOCK_COLUMNS, first + i, column);
    }
}

/* Tall tiles read the weights least often, but there must be enough tiles to go round. */
static size_t choose_tile_rows(size_t rows, size_t blocks, size_t contexts)
{
    enum { WHOLE_STRIPS = 12, SHORTEST = 48, TILES_PER_CORE = 2 };
    size_t bands =
        max_size(divide_up(rows, BLOCK_ROWS), divide_up(TILES_PER_CORE * contexts, blocks));

    return max_size(round_up(divide_up(rows, bands), WHOLE_STRIPS), SHORTEST);
}

bool linear_apply(struct compute_context *ctx, const struct linear *linear,
                  const struct linear_args *call, struct error *err)
{
    struct application job = {
        .linear = linear,
        .call = call,
        .tile_rows =
            choose_tile_rows(call->rows, linear->block_count, ctx->backend->choices.threads),
        .failure.err = err,
    };

    assert(call->rows % ROW_MULTIPLE == 0);
    if (linear_is_quantized(linear)) {
        if (call->quantized->ready_for != linear)
            parallel_for(ctx, divide_up(call->rows, QUANTIZE_ROWS), quantize_rows, &job);
        call->quantized->ready_for = NULL;
    }
    parallel_for(ctx, divide_up(call->rows, job.tile_rows) * linear->block_count, make_tile, &job);
    return !job.failure.failed;
}
