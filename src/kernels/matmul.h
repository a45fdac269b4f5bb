/*
 * out[M][BLOCK_COLUMNS] = in[M][K] × one block of a weight matrix, on one thread. Blocks of one
 * width fit in cache, give idle threads tasks to take, and leave oneDNN few shapes to compile. Each
 * implementation chooses the layout inside a block.
 */
#pragma once

#include "context.h"

#include <string.h>

/* The largest M: more would push a block with a large K out of the cache. */
enum { BLOCK_ROWS = 192 };

struct matmul {
    const struct matmul_methods *methods;
    enum precision precision;
    size_t K;
    size_t block_size;        /* in bytes */
    bool finishes;            /* it honours the `finish` of its arguments */
    const char *instructions; /* the instruction set that it multiplies with */
    struct matmul *next;
};

/* Whether int8 products go straight into 32 bits. Else weights must keep to kernels.h's bound. */
static inline bool matmul_has_wide_sums(const struct matmul *matmul)
{
    return strstr(matmul->instructions, "vnni") || strstr(matmul->instructions, "amx");
}

struct matmul_args {
    float *out;
    const void *in; /* in the precision; for int8, unsigned */
    size_t M;
    const void *block;
    const void *upcoming; /* the block that this thread will probably want next */
    const struct tile_finish *finish;
};

struct matmul_methods {
    /* `plain` is [BLOCK_COLUMNS][K] of float, or of int8_t if quantised. */
    bool (*pack)(const struct matmul *matmul, struct compute_context *ctx, void *block,
                 const void *plain, struct error *err);
    bool (*multiply)(const struct matmul *matmul, struct compute_context *ctx,
                     const struct matmul_args *args, struct error *err);
    void (*free)(struct matmul *matmul);
};

/* Finds or makes the backend's matmul for this K. It lasts as long as the backend. */
const struct matmul *matmul_for(struct backend *backend, enum precision precision, size_t K,
                                struct error *err);

/* Whether ours is faster than oneDNN's, as bench/kernels measured. */
bool own_matmul_wins(enum precision precision, enum kernel_set kernels);

struct matmul *own_matmul_new(enum precision precision, size_t K, enum kernel_set kernels,
                              struct error *err);
struct matmul *onednn_matmul_new(enum precision precision, size_t K, size_t slots,
                                 struct error *err);
