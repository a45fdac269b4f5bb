/* Packing plain weights into blocks. */
#include "packed.h"
#include "quantize.h"

#include "syzencoder/base/macros.h"

#include <stdlib.h>
#include <string.h>

struct pack_loop;

/* Fills `count` rows of plain[BLOCK_COLUMNS][K] with the weights of the outputs from `first` on. */
typedef void gather_block(const struct pack_loop *loop, struct compute_context *ctx, void *plain,
                          size_t first, size_t count);

struct pack_loop {
    struct linear *linear;
    const struct linear_weights *source;
    gather_block *gather;
    const struct weight_quantizer *quantizer;
    struct first_failure failure;
};

static void gather_rows(const struct pack_loop *loop, struct compute_context *ctx, void *plain,
                        size_t first, size_t count)
{
    size_t inputs = loop->source->inputs, K = loop->linear->matmul->K;
    float *out = plain;

    (void)ctx;
    for (size_t row = first; row < first + count; row++, out += K) {
        memcpy(out, loop->source->weights + row * inputs, inputs * sizeof *out);
        memset(out + inputs, 0, (K - inputs) * sizeof *out);
    }
}

static void gather_columns(const struct pack_loop *loop, struct compute_context *ctx, void *plain,
                           size_t first, size_t count)
{
    const struct linear_weights *source = loop->source;
    float *out = plain;

    (void)ctx;
    for (size_t top = 0; top < source->outputs; top += PANEL) {
        size_t bottom = min_size(top + PANEL, source->outputs);

        for (size_t i = 0; i < count; i++) {
            for (size_t k = top; k < bottom; k++)
                out[i * source->outputs + k] = source->weights[k * source->inputs + first + i];
        }
    }
}

static void gather_quantized(const struct pack_loop *loop, struct compute_context *ctx, void *plain,
                             size_t first, size_t count)
{
    float *scratch = (float *)plain + BLOCK_COLUMNS * loop->linear->matmul->K / sizeof(float);

    (void)ctx;
    quantize_block(loop->quantizer, plain, scratch, first, count);
}

static void pack_block(void *context, size_t index, struct compute_context *ctx)
{
    struct pack_loop *loop = context;
    const struct matmul *matmul = loop->linear->matmul;
    size_t first = index * BLOCK_COLUMNS;
    size_t count = min_size(BLOCK_COLUMNS, loop->linear->outputs - first);
    void *plain = ctx->scratch.start;
    struct error err;

    if (count < BLOCK_COLUMNS)
        memset(plain, 0, BLOCK_COLUMNS * matmul->K * sizeof(float));
    loop->gather(loop, ctx, plain, first, count);
    if (!matmul->methods->pack(matmul, ctx, linear_block(loop->linear, index), plain, &err))
        report_failure(&loop->failure, &err);
}

static struct linear *linear_allocate(struct compute_context *ctx, enum precision precision,
                                      size_t outputs, size_t inputs, struct error *err)
{
    bool quantized = data_types[precision].quantized;
    size_t K = precision == PRECISION_F32 ? inputs : converted_width(inputs);
    struct linear *linear = memory_new(1, sizeof *linear, err);

    if (!linear)
        return NULL;
    linear->inputs = inputs;
    linear->outputs = outputs;
    linear->block_count = divide_up(outputs, BLOCK_COLUMNS);
    linear->matmul = matmul_for(ctx->backend, precision, K, err);

    /* The vectors follow the blocks, each from the start of a cache line. */
    size_t padded = linear->block_count * BLOCK_COLUMNS;
    size_t floats = quantized ? 3 * padded + 2 * K : padded;
    if (!linear->matmul || !pages_map(&linear->blocks,
                                      linear->block_count + divide_up(floats * sizeof(float),
                                                                      linear->matmul->block_size),
                                      linear->matmul->block_size, err)) {
        linear_free(linear);
        return NULL;
    }
    linear->bias = linear_block(linear, linear->block_count);
    if (quantized) {
        linear->column_steps = linear->bias + padded;
        linear->column_sums = linear->column_steps + padded;
        linear->input_shift = linear->column_sums + padded;
        linear->input_gain = linear->input_shift + K;
    }
    return linear;
}

static bool pack_blocks(struct compute_context *ctx, struct pack_loop *loop, struct error *err)
{
    loop->failure.err = err;
    parallel_for(ctx, loop->linear->block_count, pack_block, loop);
    return !loop->failure.failed;
}

bool linear_repack(struct compute_context *ctx, struct linear *linear,
                   const struct linear_weights *plain, struct error *err)
{
    struct pack_loop loop = {linear, plain,
                             .gather = linear->backward ? gather_columns : gather_rows};

    if (!linear->backward)
        memcpy(linear->bias, plain->bias, plain->outputs * sizeof(float));
    return pack_blocks(ctx, &loop, err);
}

static struct linear *linear_new_floats(struct compute_context *ctx, enum precision precision,
                                        const struct linear_weights *plain, bool backward,
                                        struct error *err)
{
    struct linear *linear =
        linear_allocate(ctx, precision, backward ? plain->inputs : plain->outputs,
                        backward ? plain->outputs : plain->inputs, err);

    if (!linear)
        return NULL;
    linear->backward = backward;
    if (!linear_repack(ctx, linear, plain, err)) {
        linear_free(linear);
        return NULL;
    }
    return linear;
}

struct linear *linear_new(struct compute_context *ctx, const struct linear_weights *plain,
                          struct error *err)
{
    return linear_new_floats(ctx, PRECISION_F32, plain, false, err);
}

struct linear *linear_new_bf16(struct compute_context *ctx, const struct linear_weights *plain,
                               struct error *err)
{
    return linear_new_floats(ctx, PRECISION_BF16, plain, false, err);
}

struct linear *linear_new_backward(struct compute_context *ctx, const struct linear_weights *plain,
                                   struct error *err)
{
    return linear_new_floats(ctx, PRECISION_F32, plain, true, err);
}

struct linear *linear_new_int8(struct compute_context *ctx, const struct linear_weights *plain,
                               const float *samples, struct sequence_rows sequences,
                               struct error *err)
{
    struct linear *linear =
        linear_allocate(ctx, PRECISION_INT8, plain->outputs, plain->inputs, err);
    struct weight_quantizer quantizer = {
        .kernels = ctx->kernels, .linear = linear, .source = plain};
    struct pack_loop loop = {linear, plain, gather_quantized, .quantizer = &quantizer};
    bool ok = linear && weight_quantizer_init(&quantizer, samples, sequences, err);

    if (ok) {
        ok = pack_blocks(ctx, &loop, err);
        weight_quantizer_release(&quantizer);
    }
    if (!ok) {
        linear_free(linear);
        return NULL;
    }
    return linear;
}

void linear_free(struct linear *linear)
{
    if (!linear)
        return;
    pages_unmap(&linear->blocks);
    free(linear);
}
