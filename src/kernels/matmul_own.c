/* Matmuls on our own kernels. */
#include "matmul.h"
#include "onednn.h"

#include "syzencoder/base/macros.h"

#include <stdlib.h>
#include <string.h>

/* An f32 block is [K / k_slice][BLOCK_COLUMNS / PANEL][k_slice][PANEL]. */
static bool pack_f32(const struct matmul *matmul, struct compute_context *ctx, void *block,
                     const void *plain, struct error *err)
{
    size_t step = ctx->kernels->k_slice;

    (void)err;
    for (size_t k = 0; k < matmul->K; k += step) {
        panels_from_rows(ctx->kernels, (float *)block + k * BLOCK_COLUMNS, (const float *)plain + k,
                         matmul->K, BLOCK_COLUMNS, min_size(step, matmul->K - k));
    }
    return true;
}

static bool multiply_f32(const struct matmul *matmul, struct compute_context *ctx,
                         const struct matmul_args *args, struct error *err)
{
    size_t step = ctx->kernels->k_slice;

    (void)err;
    for (size_t k = 0; k < matmul->K; k += step) {
        const float *slice = (const float *)args->block + k * BLOCK_COLUMNS;
        bool last = k + step >= matmul->K;

        ctx->kernels->matmul_f32(&(struct tile_matmul){
            .out = args->out,
            .out_stride = BLOCK_COLUMNS,
            .left = (const float *)args->in + k,
            .row_stride = matmul->K,
            .k_stride = 1,
            .right = slice,
            .M = args->M,
            .N = BLOCK_COLUMNS,
            .K = min_size(step, matmul->K - k),
            .accumulate = k > 0,
            .upcoming = last ? args->upcoming : slice + step * BLOCK_COLUMNS,
        });
    }
    return true;
}

/* An int8 block is [BLOCK_COLUMNS / PANEL][K / 4][PANEL][4]. */
static bool pack_int8(const struct matmul *matmul, struct compute_context *ctx, void *block,
                      const void *plain, struct error *err)
{
    (void)err;
    /* Four bytes travel in the place of a float. */
    panels_from_rows(ctx->kernels, block, plain, matmul->K / 4, BLOCK_COLUMNS, matmul->K / 4);
    return true;
}

static bool multiply_int8(const struct matmul *matmul, struct compute_context *ctx,
                          const struct matmul_args *args, struct error *err)
{
    (void)err;
    ctx->kernels->matmul_int8(&(struct tile_matmul_int8){
        .out = args->out,
        .left = args->in,
        .right = args->block,
        .M = args->M,
        .N = BLOCK_COLUMNS,
        .K = matmul->K,
        .upcoming = args->upcoming,
        .finish = args->finish,
    });
    return true;
}

/* A bf16 block is [BLOCK_COLUMNS / PANEL][K / 2][PANEL][2]. */
static bool pack_bf16(const struct matmul *matmul, struct compute_context *ctx, void *block,
                      const void *plain, struct error *err)
{
    uint16_t *out = block;
    const float *weights = plain;
    /* A panel's rounded weights fit in the scratch that follows the plain ones. */
    void *rounded = (float *)ctx->scratch.start + BLOCK_COLUMNS * matmul->K;

    (void)err;
    for (size_t at = 0; at < BLOCK_COLUMNS * matmul->K; at += PANEL * matmul->K) {
        ctx->kernels->round_to_bf16(rounded, weights + at, PANEL * matmul->K);
        ctx->kernels->transpose((float *)(out + at), rounded, matmul->K / 2, PANEL, matmul->K / 2);
    }
    return true;
}

static bool multiply_bf16(const struct matmul *matmul, struct compute_context *ctx,
                          const struct matmul_args *args, struct error *err)
{
    (void)err;
    ctx->kernels->matmul_bf16(&(struct tile_matmul){
        .out = args->out,
        .out_stride = BLOCK_COLUMNS,
        .left = args->in,
        .row_stride = matmul->K / 2,
        .k_stride = 1,
        .right = args->block,
        .M = args->M,
        .N = BLOCK_COLUMNS,
        .K = matmul->K / 2,
        .upcoming = args->upcoming,
        .finish = args->finish,
    });
    return true;
}

static void own_free(struct matmul *matmul)
{
    free(matmul);
}

static bool f32_wins(enum kernel_set kernels)
{
    return kernels <= KERNELS_AVX512;
}

/* Our kernels are faster unless oneDNN has instructions that they lack. */
static bool int8_wins(enum kernel_set kernels)
{
#ifdef __x86_64__
    if (kernels == KERNELS_VNNI)
        return !onednn_has_amx();
    return kernels != KERNELS_PORTABLE && !onednn_has_vnni();
#else
    /* On all but a few Arm processors, oneDNN would copy the bytes to doubles for every product. */
    (void)kernels;
    return true;
#endif
}

static bool bf16_wins(enum kernel_set kernels)
{
    return kernels_have_bf16(kernels) && !onednn_has_amx();
}

static const struct {
    struct matmul_methods methods;
    bool (*wins)(enum kernel_set kernels);
} own_types[PRECISION_COUNT] = {
    [PRECISION_F32] = {{pack_f32, multiply_f32, own_free}, f32_wins},
    [PRECISION_INT8] = {{pack_int8, multiply_int8, own_free}, int8_wins},
    [PRECISION_BF16] = {{pack_bf16, multiply_bf16, own_free}, bf16_wins},
};

bool own_matmul_wins(enum precision precision, enum kernel_set kernels)
{
    return own_types[precision].wins(kernels);
}

struct matmul *own_matmul_new(enum precision precision, size_t K, enum kernel_set kernels,
                              struct error *err)
{
    /* As oneDNN spells them. */
    static const char *const instructions[] = {
        [KERNELS_VNNI] = "avx512_core_vnni",
        [KERNELS_AVX512] = "avx512_core",
        [KERNELS_AVX2] = "avx2",
        [KERNELS_PORTABLE] = "portable",
    };
    bool spares_vnni = kernels == KERNELS_VNNI && !data_types[precision].quantized;
    struct matmul *matmul = memory_new(1, sizeof *matmul, err);

    if (matmul) {
        *matmul = (struct matmul){
            .methods = &own_types[precision].methods,
            .precision = precision,
            .K = K,
            .block_size = BLOCK_COLUMNS * K * data_types[precision].size,
            .finishes = kernels == KERNELS_VNNI && precision != PRECISION_F32,
            .instructions = precision == PRECISION_BF16
                                ? "avx512_core_bf16"
                                : instructions[spares_vnni ? KERNELS_AVX512 : kernels],
        };
    }
    return matmul;
}
