/* Finds the large ones among all the dot products of two sets of vectors, without storing any. */
#pragma once

#include "syzencoder/kernels/backend.h"

/* Vectors that are packed as the right-hand side of a matmul. Set `width`, and zero the rest. */
struct scan_columns {
    size_t width;
    size_t count;
    float *memory; /* the panels start at its first whole cache line */
    size_t capacity;
};

bool scan_columns_add(struct scan_columns *columns, const float *vector, struct error *err);
void scan_columns_release(struct scan_columns *columns);

/*
 * Gets a pair whose product is at least the row's floor, which it may raise. A row's pairs come on
 * one thread, in the order of their columns.
 */
typedef void scan_visitor(void *context, size_t row, size_t column);

struct scan {
    const float *rows; /* [row_count][width] */
    size_t row_count;
    const struct scan_columns *columns;
    size_t first_column; /* those before it are left out */
    const float *floors; /* [row_count] */
    scan_visitor *visit;
    void *context;
};

/* Waits for a slot, and spreads to the idle ones. */
void scan_products(struct backend *backend, const struct scan *scan);

/* How many rows give every thread a full share of work. */
size_t scan_batch_rows(const struct backend *backend);

/* The most by which rounding can lower the product of two vectors of unit length. */
float scan_rounding(size_t width);
