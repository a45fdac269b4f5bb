/*
 * The innermost loops, as a table that is filled with portable C and then overwritten for the
 * processor at hand. Kernels allocate nothing and cannot fail. What they compute for a row never
 * depends on the rows around it.
 */
#pragma once

#include "syzencoder/kernels/learning.h"
#include "syzencoder/kernels/linear.h"

enum {
    PANEL = 16,     /* columns of a right-hand matrix that are stored together */
    ROTATION = 64,  /* values that rotate() mixes */
    BYTE_GROUP = 8, /* terms that an int8 matmul sums in 16 bits, as two sets of four */
    SQUARE = 64,    /* the side of the matrix in update_square() */
};

/* out[M][N] = left[M][K] × right[K][N] */
struct tile_matmul {
    float *out;
    size_t out_stride;
    const float *left; /* element (row, k) is at row * row_stride + k * k_stride */
    size_t row_stride;
    size_t k_stride;
    const float *right;   /* [N / PANEL][K][PANEL] */
    size_t M, N, K;       /* N is a multiple of PANEL */
    bool accumulate;      /* adds to `out` */
    const void *upcoming; /* if set, the next `right`: it is prefetched during this matmul */
};

/*
 * The same in int8, exact until the conversion to float. In each BYTE_GROUP of a column, the
 * weights at 0, 1, 4 and 5 are a set and the rest another. Without VNNI, a set's positive weights
 * must not sum past 128, nor its negative ones past -128, so that four products fit in 16 bits.
 */
struct tile_matmul_int8 {
    float *out;           /* [M][N] */
    const uint8_t *left;  /* [M][K] */
    const int8_t *right;  /* [N / PANEL][K / 4][PANEL][4] */
    size_t M;             /* a multiple of ROW_MULTIPLE */
    size_t N;             /* a multiple of four PANELs */
    size_t K;             /* a multiple of ROTATION */
    const void *upcoming; /* as above, but never NULL */
};

/* What turns a row of an int8 matmul back into real values. */
struct column_scales {
    const float *steps; /* of each column's weights */
    const float *sums;  /* of each column's weights, as real values */
    const float *bias;
};

/* Outputs come first, and may be the same memory as an input. */
struct kernels {
    void (*matmul_f32)(const struct tile_matmul *m);
    size_t k_slice; /* the K at which matmul_f32() runs fastest on a block of weights */
    void (*matmul_int8)(const struct tile_matmul_int8 *m);

    /*
     * A pair of 16-bit integers travels in the place of a float, so that one packing serves both.
     * pair_up() rounds a and b, times `factor`, into pairs, and returns their sum. matmul_int16()
     * sums the products of both halves in 32 bits, gives floats, needs a k_stride of 1, and
     * ignores the last two fields.
     */
    float (*pair_up)(float *pairs, const float *a, const float *b, float factor, size_t n);
    void (*matmul_int16)(const struct tile_matmul *m);
    bool int16_is_faster; /* than matmul_f32() */

    /* The largest magnitude in a matrix, or a NaN if it has one. */
    float (*largest)(const float *in, size_t stride, size_t rows, size_t n);

    bool (*any_at_least)(const float *in, float floor, size_t n);

    /* Makes one panel of `count` <= PANEL columns from the rows of `in`, padded with zeros. */
    void (*transpose)(float *panel, const float *in, size_t stride, size_t count, size_t K);

    void (*add)(float *out, const float *a, const float *b, size_t n);
    void (*scale)(float *out, const float *in, float factor, size_t n);
    void (*round_to_bf16)(uint16_t *out, const float *in, size_t n);
    void (*gelu)(float *out, const float *in, size_t n);
    void (*gelu_backward)(float *out, const float *gradient, const float *in, size_t n);
    void (*normalize)(float *out, const float *in, const float *gain, const float *bias,
                      float epsilon, size_t n);

    /* In place. `gain_terms`, if not NULL, gets what this row adds to the gain's gradient. */
    void (*normalize_backward)(float *gradient, float *gain_terms, const float *in,
                               const float *gain, float epsilon, size_t n);

    /* Softmax without the division: row = exp(scale * (row - its maximum)). Returns the sum. */
    float (*exponentiate)(float *row, float scale, size_t n);

    /*
     * In place: exponentials *= share, which makes them probabilities p. Then the gradient of p
     * becomes that of the logits: gradient = factor * p * (gradient - p · gradient).
     */
    void (*softmax_backward)(float *gradient, float *exponentials, float share, float factor,
                             size_t n);

    /* Dropout for `n` values of a row, of which in[0] is number `first`. */
    void (*drop)(float *out, const float *in, struct dropout row, size_t first, size_t n);
    void (*adamw)(const struct adamw *step, size_t first, size_t n);

    /*
     * The unscaled Walsh-Hadamard transform of each ROTATION values of (in - shift) * gain. Here
     * and in quantize(), `n` is a multiple of ROTATION.
     */
    void (*rotate)(float *out, const float *in, const float *shift, const float *gain, size_t n);
    struct byte_scale (*quantize)(uint8_t *out, const float *in, size_t n);
    void (*dequantize)(float *out, const float *in, struct byte_scale row,
                       const struct column_scales *columns, size_t n);

    /* matrix += column ⊗ row, and then out = next × matrix. Vectors are [SQUARE], and apart. */
    void (*update_square)(float *out, float *matrix, const float *column, const float *row,
                          const float *next);
};

/* The best set that this processor runs. */
enum kernel_set kernels_detect(void);

/* `set` must be one that this processor runs. */
void kernels_init(struct kernels *kernels, enum kernel_set set);

void kernels_use_portable(struct kernels *kernels);
void kernels_use_portable_loops(struct kernels *kernels);
void kernels_use_avx2_loops(struct kernels *kernels);
void kernels_use_avx2_matmul(struct kernels *kernels);
void kernels_use_avx2_rows(struct kernels *kernels);
void kernels_use_avx512_matmul(struct kernels *kernels);
void kernels_use_avx512_rows(struct kernels *kernels);
void kernels_use_vnni_matmul(struct kernels *kernels);

/* Packs the transpose of in[N][K] as a right-hand side. */
void panels_from_rows(const struct kernels *kernels, float *panels, const float *in, size_t stride,
                      size_t N, size_t K);

/* Packs in[K][N] as a right-hand side. */
void panels_from_columns(float *panels, const float *in, size_t stride, size_t N, size_t K);
