#include "packed.h"

#include "syzencoder/base/macros.h"

#include <assert.h>
#include <string.h>

enum { CONVERT_ROWS = 8 }; /* in one task */

/* A task makes one tile of out[rows][outputs]. Consecutive tasks take consecutive blocks. */
struct linear_loop {
    const struct linear *linear;
    const struct linear_args *args;
    struct sequence_rows sequences; /* only in int8 */
    size_t rows;                    /* to multiply: see sequence_at() */
    size_t tile_rows;
    struct first_failure failure;
};

size_t converted_row_size(enum precision precision, size_t inputs)
{
    return precision == PRECISION_F32 ? 0 : converted_width(inputs) * data_types[precision].size;
}

size_t linear_scratch_size(const struct backend_bounds *bounds)
{
    /* The scratch holds a tile while multiplying, and a block's floats and bytes while packing. */
    return (BLOCK_COLUMNS + BLOCK_COLUMNS / sizeof(float)) *
           max_size(BLOCK_ROWS, converted_width(bounds->width));
}

/*
 * In int8, converted rows have an order of their own. Each sequence's first token comes twice, in
 * pairs that no tile can part, and all the other tokens follow.
 *
 * Finds the sequence that holds row `place`, among all rows or, `without_firsts`, among the others.
 */
static size_t sequence_at(struct sequence_rows sequences, size_t place, bool without_firsts)
{
    size_t low = 0;

    for (size_t high = sequences.count; high - low > 1;) {
        size_t middle = (low + high) / 2;

        if (sequences.spans[middle].start - (without_firsts ? middle : 0) <= place)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* Where each of the converted `rows`, and the padding after them, starts in the output. */
static void find_offsets(size_t *offsets, const struct linear_loop *loop, struct span rows)
{
    const struct span *spans = loop->sequences.spans;
    size_t count = loop->sequences.count, width = loop->linear->outputs;
    size_t i = sequence_at(loop->sequences, rows.start - min_size(rows.start, 2 * count), true);
    size_t at = rows.start;

    for (; at < min_size(2 * count, rows.end); at++)
        *offsets++ = at % 2 == 0 ? spans[at / 2].start * width : NOWHERE;
    for (; at < min_size(loop->rows, rows.end); i++) {
        /* The rest of a sequence lies this much later than in the output. */
        size_t lag = count ? 2 * count - i - 1 : 0;
        size_t end = count ? min_size(spans[i].end + lag, rows.end) : rows.end;

        for (; at < end; at++)
            *offsets++ = (at - lag) * width;
    }
    for (; at < rows.end; at++)
        *offsets++ = NOWHERE;
}

/* Quantises a first token into `bytes`, and what that leaves over into the row after. */
static void quantize_twice(const struct kernels *kernels, uint8_t *bytes, float *values,
                           struct byte_scale *scale, size_t K)
{
    const struct byte_scale coarse = *scale, fine = {-coarse.step / 2, coarse.step / UINT8_MAX};

    kernels->quantize(bytes, values, coarse, K);
#pragma omp simd
    for (size_t k = 0; k < K; k++)
        values[k] -= coarse.low + coarse.step * (float)bytes[k];
    kernels->quantize(bytes + K, values, fine, K);
    scale->low += fine.low;
}

void linear_convert_row(struct compute_context *ctx, const struct linear *linear,
                        struct converted_rows *out, size_t row, const float *values,
                        const float *upcoming)
{
    const struct kernels *kernels = ctx->kernels;
    size_t K = linear->matmul->K;
    float *rotated = ctx->scratch.start;

    if (linear->inputs < K) {
        memset(rotated + linear->inputs, 0, (K - linear->inputs) * sizeof *rotated);
        upcoming = values = memcpy(rotated, values, linear->inputs * sizeof *rotated);
    }
    if (!linear_is_quantized(linear)) {
        kernels->round_to_bf16((uint16_t *)out->bytes + row * K, values, K);
        return;
    }
    if (row >= rows_in(out->sequences))
        return;

    size_t i = sequence_at(out->sequences, row, false);
    bool first = row == out->sequences.spans[i].start;
    size_t at = first ? 2 * i : 2 * out->sequences.count + row - i - 1;

    out->scales[at] =
        kernels->rotate(rotated, values, linear->input_shift, linear->input_gain, K, upcoming);
    if (first)
        quantize_twice(kernels, out->bytes + at * K, rotated, &out->scales[at], K);
    else
        kernels->quantize(out->bytes + at * K, rotated, out->scales[at], K);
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

static struct tile_finish finish_for(const struct linear_loop *loop, struct span rows,
                                     size_t column, const size_t *offsets)
{
    const struct linear *linear = loop->linear;
    const struct linear_args *args = loop->args;
    size_t paired = 2 * loop->sequences.count;
    struct tile_finish finish = {
        .rows = span_length(rows),
        .columns = min_size(BLOCK_COLUMNS, linear->outputs - column),
        .offsets = offsets,
        .paired_rows = paired - min_size(paired, rows.start),
        .bias = linear->bias + column,
        .residual = args->residual ? args->residual + column : NULL,
        .before_gelu = args->before_gelu ? args->before_gelu + column : NULL,
        .gelu = args->gelu,
        .rough = linear_converts_input(linear),
        .gelu_slope_at = args->gelu_slope_at ? args->gelu_slope_at + column : NULL,
        .out = args->out + column,
    };

    if (linear_is_quantized(linear)) {
        finish.row_scales = args->converted->scales + rows.start;
        finish.column_steps = linear->column_steps + column;
        finish.column_sums = linear->column_sums + column;
    }
    return finish;
}

static void make_tile(void *context, size_t index, struct compute_context *ctx)
{
    struct linear_loop *loop = context;
    const struct linear *linear = loop->linear;
    const struct linear_args *args = loop->args;
    const struct matmul *matmul = linear->matmul;
    size_t block = index % linear->block_count, column = block * BLOCK_COLUMNS;
    size_t first = index / linear->block_count * loop->tile_rows;
    struct span rows = {first,
                        min_size(first + loop->tile_rows, round_up(loop->rows, ROW_MULTIPLE))};
    size_t offsets[BLOCK_ROWS];
    struct tile_finish finish = finish_for(loop, rows, column, offsets);
    struct matmul_args tile = {
        .out = ctx->scratch.start,
        .M = span_length(rows),
        .block = linear_block(linear, block),
        .upcoming = linear_block(linear, (block + 1) % linear->block_count),
        .finish = matmul->finishes ? &finish : NULL,
    };
    struct error err;

    find_offsets(offsets, loop, rows);
    if (linear_converts_input(linear))
        tile.in = args->converted->bytes + first * matmul->K * data_types[matmul->precision].size;
    else
        tile.in = args->in + first * matmul->K;
    if (!matmul->methods->multiply(matmul, ctx, &tile, &err)) {
        report_failure(&loop->failure, &err);
        return;
    }
    if (args->dropout.rate > 0) {
        float *sums = tile.out;

        for (size_t row = rows.start; row < rows.end; row++, sums += BLOCK_COLUMNS) {
            ctx->kernels->add(sums, sums, finish.bias, finish.columns);
            ctx->kernels->drop(sums, sums, dropout_branch(args->dropout, row), column,
                               finish.columns);
        }
        finish.bias = NULL;
    }
    if (!tile.finish)
        ctx->kernels->finish(&finish, tile.out, (struct span){0, tile.M});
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
    struct sequence_rows sequences =
        linear_is_quantized(linear) ? args->converted->sequences : (struct sequence_rows){0};
    size_t rows = sequences.count ? rows_in(sequences) + sequences.count : args->rows;
    struct linear_loop loop = {
        .linear = linear,
        .args = args,
        .sequences = sequences,
        .rows = rows,
        .tile_rows = choose_tile_rows(rows, linear->block_count, ctx->backend->choices.threads),
        .failure.err = err,
    };

    assert(args->rows % ROW_MULTIPLE == 0);
    assert(args->dropout.rate == 0 || !linear_converts_input(linear));
    if (linear_converts_input(linear)) {
        if (args->converted->ready_for != linear)
            parallel_for(ctx, divide_up(args->rows, CONVERT_ROWS), convert_rows, &loop);
        args->converted->ready_for = NULL;
    }
    parallel_for(ctx, divide_up(rows, loop.tile_rows) * linear->block_count, make_tile, &loop);
    return !loop.failure.failed;
}
