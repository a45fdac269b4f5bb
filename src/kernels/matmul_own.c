/* Products on our own kernels. */
#include "matmul.h"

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

struct matmul *own_matmul_new(enum precision precision, size_t depth, struct error *err)
{
    static const struct matmul_methods methods[] = {
        [PRECISION_F32] = {pack_floats, multiply_floats, free_matmul},
        [PRECISION_INT8] = {pack_bytes, multiply_bytes, free_matmul},
    };
    struct matmul *product = memory_new(1, sizeof *product, err);

    if (product) {
        *product = (struct matmul){
            .methods = &methods[precision],
            .precision = precision,
            .depth = depth,
            .block_size = BLOCK_COLUMNS * depth * (precision == PRECISION_F32 ? sizeof(float) : 1),
        };
    }
    return product;
}
