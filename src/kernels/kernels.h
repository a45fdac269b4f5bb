/*
 * The innermost loops, as a table that is filled with portable C and then overwritten for the
 * processor at hand. Kernels allocate nothing and cannot fail. What they compute for a row never
 * depends on the rows around it.
 */
#pragma once

#include "syzencoder/kernels/learning.h"
#include "syzencoder/kernels/linear.h"

enum {
    PANEL = 16,         /* columns of a right-hand matrix that are stored together */
    ROTATION = 64,      /* values that rotate() mixes */
    BYTE_GROUP = 8,     /* terms that an int8 matmul sums in 16 bits, as two sets of four */
    BYTE_HEAD = 64,     /* values of a head whose scores may be in bytes */
    SQUARE = 64,        /* the side of the matrix in update_square() */
    BLOCK_COLUMNS = 64, /* of a weight matrix, that are multiplied together: see matmul.h */
    SECOND_LEVEL = 2,   /* the cache level, as __builtin_prefetch() numbers it */
};

/* In place of an offset, for a row of sums that has no row of its own in the output. */
#define NOWHERE SIZE_MAX

/* The steps that turn a tile's sums into a linear's output, in order. NULL skips one. */
struct tile_finish {
    size_t rows, columns;
    const size_t *offsets; /* [rows]: where each starts in the matrices below */
    size_t paired_rows;    /* among this many, each odd row is added to the one before, / 255 */

    const struct byte_scale *row_scales; /* for int8, with the next two */
    const float *column_steps;           /* of each column's weights */
    const float *column_sums;            /* of each column's weights, as real values */
    const float *bias;
    const float *residual;
    float *before_gelu;
    bool gelu;
    bool rough; /* GELU may be wrong by 2e-6 */
    const float *gelu_slope_at;
    float *out;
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

    /*
     * Only for int8 and bf16 in the vnni set, and N = BLOCK_COLUMNS. If set, each few rows go
     * through it as soon as they are summed, and `out` is only scratch. Its stores drain during the
     * next few.
     */
    const struct tile_finish *finish;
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
    const struct tile_finish *finish;
};

/* Outputs come first, and may be the same memory as an input. */
struct kernels {
    void (*matmul_f32)(const struct tile_matmul *m);
    size_t k_slice; /* the K at which matmul_f32() runs fastest on a block of weights */
    void (*matmul_int8)(const struct tile_matmul_int8 *m);
    /* On pairs of bf16 in the place of floats. Only if kernels_have_bf16(). */
    void (*matmul_bf16)(const struct tile_matmul *m);

    /* `sums` is [rows][BLOCK_COLUMNS], of these rows of the tile. */
    void (*finish)(const struct tile_finish *tile, const float *sums, struct span rows);

    /*
     * A pair of 16-bit integers travels in the place of a float, so that one packing serves both.
     * pair_up() rounds a[rows][n] and b[rows][n], times `factor`, into rows of pairs that take
     * whole panels. matmul_int16() sums the products of both halves in 32 bits, gives floats, needs
     * a k_stride of 1, and ignores the last three fields.
     */
    void (*pair_up)(float *pairs, const float *a, const float *b, size_t stride, size_t rows,
                    size_t n, float factor);
    void (*matmul_int16)(const struct tile_matmul *m);
    bool int16_is_faster; /* than matmul_f32() */

    /*
     * In place, the softmax of each row of scores[rows][n] times its scale, as integers that sum to
     * about INT16_MAX. Each is paired with the one half a row later. `totals` gets their sums, or a
     * NaN.
     */
    void (*softmax_in_pairs)(float *totals, float *scores, size_t stride, size_t rows, size_t n,
                             const float *scales);

    /*
     * Scores in bytes, for heads of BYTE_HEAD values. NULL unless that is faster than pairs.
     * Keys become unsigned, with a step for each channel. Their offsets add the same to all of a
     * query's scores, which softmax ignores. Queries take on those steps, and become signed with a
     * step for each row. matmul_scores() is matmul_int16() for four such bytes.
     */
    void (*keys_to_bytes)(uint8_t *out, float *steps, const float *in, size_t stride, size_t rows);
    void (*queries_to_bytes)(uint8_t *out, float *row_steps, const float *in, size_t stride,
                             size_t rows, const float *steps);
    void (*matmul_scores)(const struct tile_matmul *m);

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
     * The unscaled Walsh-Hadamard transform of each ROTATION values of (in - shift) * gain. Returns
     * the scale that spans the results, and prefetches `n` values of `upcoming`. Here and in
     * quantize(), `n` is a multiple of ROTATION.
     */
    struct byte_scale (*rotate)(float *out, const float *in, const float *shift, const float *gain,
                                size_t n, const float *upcoming);
    void (*quantize)(uint8_t *out, const float *in, struct byte_scale scale, size_t n);

    /* matrix += column ⊗ row, and then out = next × matrix. Vectors are [SQUARE], and apart. */
    void (*update_square)(float *out, float *matrix, const float *column, const float *row,
                          const float *next);
};

/* The best set that this processor runs. */
enum kernel_set kernels_detect(void);

bool kernels_have_bf16(enum kernel_set set);

/* `set` must be one that this processor runs. */
void kernels_init(struct kernels *kernels, enum kernel_set set);

void kernels_use_portable_matmul(struct kernels *kernels);
void kernels_use_avx2_matmul(struct kernels *kernels);
void kernels_use_avx512_matmul(struct kernels *kernels);
void kernels_use_vnni_matmul(struct kernels *kernels);
void kernels_use_loops_portable(struct kernels *kernels);
void kernels_use_loops_avx2(struct kernels *kernels);
void kernels_use_loops_avx512(struct kernels *kernels);
void kernels_use_rows_portable(struct kernels *kernels);
void kernels_use_rows_avx2(struct kernels *kernels);
void kernels_use_rows_avx512(struct kernels *kernels);

void finish_portable(const struct tile_finish *tile, const float *sums, struct span rows);
void finish_avx2(const struct tile_finish *tile, const float *sums, struct span rows);
void finish_avx512(const struct tile_finish *tile, const float *sums, struct span rows);

/* Packs the transpose of in[N][K] as a right-hand side. */
void panels_from_rows(const struct kernels *kernels, float *panels, const float *in, size_t stride,
                      size_t N, size_t K);

/* Packs in[K][N] as a right-hand side. */
void panels_from_columns(float *panels, const float *in, size_t stride, size_t N, size_t K);
