/*
 * The product of some rows with one block of a weight matrix, on one core. Cutting every matrix
 * into blocks of one width keeps each in cache, gives idle cores something to take, and leaves
 * oneDNN few shapes to compile. The layout inside a block belongs to whoever multiplies it.
 */
#pragma once

#include "context.h"

enum {
    BLOCK_COLUMNS = 64,
    BLOCK_ROWS = 192, /* at most, in one call: more would push a deep block out of the cache */
};

struct matmul {
    const struct matmul_methods *methods;
    enum precision precision;
    size_t depth;
    size_t block_size; /* in bytes */
    struct matmul *next;
};

struct matmul_args {
    float *tile;    /* [rows][BLOCK_COLUMNS] */
    const void *in; /* [rows][depth] of float or uint8_t */
    size_t rows;
    const void *block;
    const void *upcoming; /* the block that this core will probably want next */
};

struct matmul_methods {
    /* `plain` is [BLOCK_COLUMNS][depth] of float or int8_t. */
    bool (*pack)(const struct matmul *product, struct compute_context *ctx, void *block,
                 const void *plain, struct error *err);
    bool (*multiply)(const struct matmul *product, struct compute_context *ctx,
                     const struct matmul_args *call, struct error *err);
    void (*free)(struct matmul *product);
};

/* Finds or makes the backend's product for this depth. It lasts as long as the backend. */
const struct matmul *matmul_for(struct backend *backend, enum precision precision, size_t depth,
                                struct error *err);
void products_free(struct matmul *list);

bool own_matmul_supports(enum precision precision);
bool onednn_matmul_supports(enum precision precision);

/* Whether ours is faster than oneDNN's, as bench/kernels measured. */
bool own_matmul_wins(enum precision precision, enum kernel_set kernels);

struct matmul *own_matmul_new(enum precision precision, size_t depth, struct error *err);
struct matmul *onednn_matmul_new(enum precision precision, size_t depth, size_t contexts,
                                 struct error *err);
