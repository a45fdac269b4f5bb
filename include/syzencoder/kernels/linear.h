/* out = in × weightsᵀ + bias, on weights that are packed once. Matrices are dense and row-major. */
#pragma once

#include "syzencoder/base/span.h"
#include "syzencoder/kernels/dropout.h"

#include <stdint.h>

/* Row counts are multiples of this, so that oneDNN meets only a few shapes. */
enum { ROW_MULTIPLE = 4 };

struct linear;

struct linear_weights {
    const float *weights; /* [outputs][inputs] */
    const float *bias;    /* [outputs] */
    size_t outputs;
    size_t inputs;
};

struct linear *linear_new(struct compute_context *ctx, const struct linear_weights *plain,
                          struct error *err);

/* Weights and inputs are rounded to bf16, and their products are summed in f32. */
struct linear *linear_new_bf16(struct compute_context *ctx, const struct linear_weights *plain,
                               struct error *err);

/* The backward pass as a linear: din[rows][inputs] = dout[rows][outputs] × weights. */
struct linear *linear_new_backward(struct compute_context *ctx, const struct linear_weights *plain,
                                   struct error *err);

/* The rows of sequences that lie end to end from row 0. */
struct sequence_rows {
    const struct span *spans;
    size_t count;
};

/* An int8 linear. `samples` is [rows][inputs] of typical input, for calibration. */
struct linear *linear_new_int8(struct compute_context *ctx, const struct linear_weights *plain,
                               const float *samples, struct sequence_rows sequences,
                               struct error *err);

/* Gives an f32 linear, forward or backward, new weights of the same shape. */
bool linear_repack(struct compute_context *ctx, struct linear *linear,
                   const struct linear_weights *plain, struct error *err);

void linear_free(struct linear *linear);

/* A byte `b` of a quantised row stands for low + step * b. */
struct byte_scale {
    float low;
    float step;
};

/*
 * Room for the input of a linear that is not f32. int8 needs the sequences, and a row more for
 * each: see quantize.h. It leaves the output's rows after the last sequence alone.
 */
struct converted_rows {
    uint8_t *bytes;            /* [rows][converted_row_size()] */
    struct byte_scale *scales; /* [rows]: for int8 */
    struct sequence_rows sequences;
    const struct linear *ready_for; /* set if a norm has already filled it for this linear */
};

size_t converted_row_size(enum precision precision, size_t inputs);

/* The steps after the matmul run in the order of their fields, while a tile is still in cache. */
struct linear_args {
    float *out;      /* [rows][outputs] */
    const float *in; /* [rows][inputs] */
    size_t rows;
    struct converted_rows *converted; /* needed unless it is f32 */

    struct dropout dropout; /* only in f32 */
    const float *residual;  /* added if set; may be `out` */
    float *before_gelu;     /* receives a copy if set */
    bool gelu;
    const float *gelu_slope_at; /* if set, multiplies by GELU's derivative at these values */
};

bool linear_apply(struct compute_context *ctx, const struct linear *linear,
                  const struct linear_args *args, struct error *err);
