/*
 * The product of some rows with one block of a weight matrix, on one core. Cutting every matrix
 * into blocks of one width keeps each in cache, gives idle cores something to take, and leaves
 * oneDNN few shapes to compile. The layout inside a block belongs to whoever multiplies it.
 */
#pragma once

#include "core.h"

enum {
    BLOCK_COLUMNS = 64,
    BLOCK_ROWS = 192, /* at most, in one call: more would push a deep block out of the cache */
};

struct product {
    const struct product_methods *methods;
    enum precision precision;
    size_t depth;
    size_t block_size; /* in bytes */
    struct product *next;
};

struct product_call {
    float *tile;    /* [rows][BLOCK_COLUMNS] */
    const void *in; /* [rows][depth] of float or uint8_t */
    size_t rows;
    const void *block;
    const void *upcoming; /* the block that this core will probably want next */
};

struct product_methods {
    /* `plain` is [BLOCK_COLUMNS][depth] of float or int8_t. */
    bool (*pack)(const struct product *product, struct core *core, void *block, const void *plain,
                 struct error *err);
    bool (*multiply)(const struct product *product, struct core *core,
                     const struct product_call *call, struct error *err);
    void (*free)(struct product *product);
};

/* Finds or makes the backend's product for this depth. It lasts as long as the backend. */
const struct product *product_for(struct backend *backend, enum precision precision, size_t depth,
                                  struct error *err);
void products_free(struct product *list);

struct product *own_product_new(enum precision precision, size_t depth, struct error *err);
struct product *onednn_product_new(enum precision precision, size_t depth, size_t cores,
                                   struct error *err);
