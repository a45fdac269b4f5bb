/* Products on our own kernels. */
#include "matmul.h"
#include "onednn.h"

#include "syzencoder/base/macros.h"

#include <stdlib.h>
#include <string.h>

/* An f32 block is stored in slices of the depth that the kernels like. */
static bool pack_floats(const struct matmul *product, struct compute_context *ctx, void *block,
                        const void *plain, struct error *err)
{
    size_t step = ctx->kernels->slice_depth;

    (void)err;
    for (size_t k = 0; k < product->depth; k += step) {
        panels_from_rows(ctx->kernels, (float *)block + k * BLOCK_COLUMNS, (const float *)plain + k,
                         product->depth, BLOCK_COLUMNS, min_size(step, product->depth - k));
    }
    return true;
}

static bool multiply_floats(const struct matmul *product, struct compute_context *ctx,
                            const struct matmul_args *call, struct error *err)
{
    size_t step = ctx->kernels->slice_depth;

    (void)err;
    for (size_t k = 0; k < product->depth; k += step) {
        const float *slice = (const float *)call->block + k * BLOCK_COLUMNS;
        bool last = k + step >= product->depth;

        ctx->kernels->multiply(&(struct multiplication){
            .out = call->tile,
            .out_stride = BLOCK_COLUMNS,
            .left = (const float *)call->in + k,
            .row_stride = product->depth,
            .depth_stride = 1,
            .right = slice,
            .rows = call->rows,
            .columns = BLOCK_COLUMNS,
            .depth = min_size(step, product->depth - k),
            .accumulate = k > 0,
            .upcoming = last ? call->upcoming : slice + step * BLOCK_COLUMNS,
        });
    }
    return true;
}

static bool pack_bytes(const struct matmul *product, struct compute_context *ctx, void *block,
                       const void *plain, struct error *err)
{
    const int8_t *weights = plain;
    int8_t *out = block;

    (void)ctx, (void)err;
    for (size_t first = 0; first < BLOCK_COLUMNS; first += PANEL) {
        for (size_t k = 0; k < product->depth; k += 4) {
            for (size_t column = first; column < first + PANEL; column++, out += 4)
                memcpy(out, weights + column * product->depth + k, 4);
        }
    }
    return true;
}

static bool multiply_bytes(const struct matmul *product, struct compute_context *ctx,
                           const struct matmul_args *call, struct error *err)
{
    (void)err;
    ctx->kernels->multiply_bytes(&(struct byte_multiplication){
        .out = call->tile,
        .left = call->in,
        .right = call->block,
        .rows = call->rows,
        .columns = BLOCK_COLUMNS,
        .depth = product->depth,
        .upcoming = call->upcoming,
    });
    return true;
}

static void free_matmul(struct matmul *product)
{
    free(product);
}

static bool floats_win(enum kernel_set kernels)
{
    return kernels <= KERNELS_AVX512;
}

/* Ours win unless oneDNN has instructions that they lack. */
static bool bytes_win(enum kernel_set kernels)
{
    if (kernels == KERNELS_VNNI)
        return !onednn_has_amx();
    return kernels != KERNELS_PORTABLE && !onednn_has_vnni();
}

static const struct {
    struct matmul_methods methods;
    bool (*wins)(enum kernel_set kernels);
} own_types[PRECISION_COUNT] = {
    [PRECISION_F32] = {{pack_floats, multiply_floats, free_matmul}, floats_win},
    [PRECISION_INT8] = {{pack_bytes, multiply_bytes, free_matmul}, bytes_win},
};

bool own_matmul_supports(enum precision precision)
{
    return own_types[precision].methods.multiply != NULL;
}

bool own_matmul_wins(enum precision precision, enum kernel_set kernels)
{
    return own_matmul_supports(precision) && own_types[precision].wins(kernels);
}

struct matmul *own_matmul_new(enum precision precision, size_t depth, struct error *err)
{
    struct matmul *product = memory_new(1, sizeof *product, err);

    if (product) {
        *product = (struct matmul){
            .methods = &own_types[precision].methods,
            .precision = precision,
            .depth = depth,
            .block_size = BLOCK_COLUMNS * depth * data_types[precision].size,
        };
    }
    return product;
}
