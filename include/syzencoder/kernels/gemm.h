/* Matmuls of unpacked matrices, for operands that change too often to be packed ahead. */
#pragma once

#include "syzencoder/kernels/backend.h"

/* Dense and row-major. */
struct gemm_operand {
    const float *values;
    bool transposed;
};

/* out[M][N] = left[M][K] × right[K][N], after any transposing. */
struct gemm {
    float *out;
    struct gemm_operand left, right;
    size_t M, N, K;
    bool accumulate; /* adds to `out` */
};

bool gemm(struct compute_context *ctx, const struct gemm *args, struct error *err);

/* The same for a caller that holds no slot. */
bool gemm_on(struct backend *backend, const struct gemm *args, struct error *err);

/* Adds the sum of each column of matrix[rows][width] to `sums`. */
void add_column_sums(struct compute_context *ctx, float *sums, const float *matrix, size_t rows,
                     size_t width);
