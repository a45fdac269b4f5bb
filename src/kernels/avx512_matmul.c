/* Matmuls for AVX-512 and its VNNI and BF16, where a panel is one vector wide. */
#define LANES 16

#include "kernels.h"
#include "vector_math.h"

#include <assert.h>

enum {
    CACHE_LINE = 64,
    /* Twenty-four sums leave room for four weights and a broadcast. */
    STRIP = 6,
    WIDEST = 4,
    /* Steps of K between two rounds of prefetching: a cache line of each row on the left. */
    STRETCH = CACHE_LINE / sizeof(float),
    BYTE_STRIP = 4,
};

/* Prefetches the next block of weights, paced to finish when this matmul does. */
struct prefetcher {
    const char *next;
    size_t lines; /* cache lines for each prefetch() */
};

static struct prefetcher prefetcher_for(const void *upcoming, size_t bytes, size_t turns)
{
    return (struct prefetcher){upcoming, upcoming ? divide_up(bytes / CACHE_LINE, turns) : 0};
}

INLINE void prefetch(struct prefetcher *prefetcher)
{
    for (size_t i = 0; i < prefetcher->lines; i++, prefetcher->next += CACHE_LINE)
        _mm_prefetch(prefetcher->next, _MM_HINT_T1);
}

/* What 32 bits of a matrix hold. With VNNI and BF16, one instruction multiplies and adds any of
 * them. */
enum lane { ONE_FLOAT, TWO_BF16, TWO_SHORTS, FOUR_BYTES, FOUR_SIGNED_BYTES };

/* In assembly, as the intrinsics would let the compiler use them anywhere in this file. */
INLINE __m512 multiply_add(enum lane lane, __m512 sums, __m512 left, __m512 right)
{
    if (lane == TWO_BF16)
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    else if (lane == TWO_SHORTS)
        __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    else if (lane == FOUR_BYTES)
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    else if (lane == FOUR_SIGNED_BYTES)
        __asm__("vpdpbusd %1, %2, %0" : "+v"(sums) : "v"(left), "v"(right));
    else
        sums = _mm512_fmadd_ps(left, right, sums);
    return sums;
}

INLINE __m512i broadcast_four(const void *bytes)
{
    return _mm512_broadcastd_epi32(_mm_loadu_si32(bytes));
}

struct tile {
    enum lane lane;
    size_t row, rows, column, panels;
};

/* What finish() does, for the usual rows of a forward pass, while their sums are in registers. */
INLINE void finish_in_registers(const struct tile_finish *f, struct tile t,
                                floats sums[STRIP][WIDEST])
{
    const float *residual = f->residual;
    float *out = f->out;
    bool gelu = f->gelu;

    EACH_WAY (w) {
        floats bias = load(f->bias, w, GROUP);

#pragma GCC unroll 6
        for (size_t i = 0; i < t.rows; i++) {
            if (t.lane == TWO_BF16) {
                sums[i][w] += bias;
                continue;
            }
            sums[i][w] =
                dequantize(sums[i][w], f->row_scales[t.row + i].low, f->row_scales[t.row + i].step,
                           load(f->column_steps, w, GROUP), load(f->column_sums, w, GROUP), bias);
        }
    }
#pragma GCC unroll 6
    for (size_t i = 0; i < t.rows; i++) {
        size_t at = f->offsets[t.row + i];

        if (residual) {
            EACH_WAY (w)
                sums[i][w] += load(residual + at, w, GROUP);
        }
        if (gelu)
            apply_gelu(sums[i], true);
        EACH_WAY (w)
            store(out + at, w, GROUP, sums[i][w]);
    }
}

INLINE bool finishes(const struct tile_matmul *m, struct tile t)
{
    return (t.lane == TWO_BF16 || t.lane == FOUR_BYTES) && t.panels == WIDEST && m->finish;
}

INLINE bool is_usual(const struct tile_finish *f, struct tile t)
{
    return f->columns == BLOCK_COLUMNS && !f->before_gelu && !f->gelu_slope_at &&
           t.row >= f->paired_rows && f->offsets[t.row + t.rows - 1] != NOWHERE;
}

INLINE void store_tile(const struct tile_matmul *m, struct tile t, floats sums[STRIP][WIDEST])
{
#pragma GCC unroll 24
    for (size_t i = 0; i < t.rows * WIDEST; i++) {
        if (t.lane >= TWO_SHORTS)
            sums[i / WIDEST][i % WIDEST] =
                _mm512_cvtepi32_ps((__m512i)sums[i / WIDEST][i % WIDEST]);
    }
    if (finishes(m, t) && is_usual(m->finish, t)) {
        finish_in_registers(m->finish, t, sums);
        return;
    }
#pragma GCC unroll 6
    for (size_t i = 0; i < t.rows; i++) {
        float *out = m->out + (t.row + i) * m->out_stride + t.column;

#pragma GCC unroll 4
        for (size_t j = 0; j < t.panels; j++, out += PANEL) {
            if (t.lane == ONE_FLOAT && m->accumulate)
                sums[i][j] += _mm512_loadu_ps(out);
            _mm512_storeu_ps(out, sums[i][j]);
        }
    }
    if (finishes(m, t))
        finish_avx512(m->finish, m->out + t.row * m->out_stride,
                      (struct span){t.row, t.row + t.rows});
}

INLINE void multiply_tile(const struct tile_matmul *m, struct tile t, struct prefetcher *ahead)
{
    const float *left = m->left + t.row * m->row_stride;
    const float *right = m->right + t.column * m->K;
    floats sums[STRIP][WIDEST] = {0};

    if (finishes(m, t) && m->finish->residual && is_usual(m->finish, t)) {
#pragma GCC unroll 24
        for (size_t i = 0; i < t.rows * WIDEST; i++)
            _mm_prefetch(m->finish->residual + m->finish->offsets[t.row + i / WIDEST] +
                             i % WIDEST * PANEL,
                         _MM_HINT_T1);
    }

    for (size_t done = 0; done < m->K; done += STRETCH) {
        const float *end = right + min_size(STRETCH, m->K - done) * PANEL;

        prefetch(ahead);
#pragma GCC unroll 6
        for (size_t i = 0; i < t.rows; i++)
            _mm_prefetch(left + (t.rows + i) * m->row_stride, _MM_HINT_T0);
        for (; right < end; right += PANEL, left += m->k_stride) {
            __m512 weights[WIDEST];

#pragma GCC unroll 4
            for (size_t j = 0; j < t.panels; j++)
                weights[j] = _mm512_loadu_ps(right + j * PANEL * m->K);
#pragma GCC unroll 6
            for (size_t i = 0; i < t.rows; i++) {
                __m512 factor = (__m512)broadcast_four(left + i * m->row_stride);

#pragma GCC unroll 4
                for (size_t j = 0; j < t.panels; j++)
                    sums[i][j] = multiply_add(t.lane, sums[i][j], factor, weights[j]);
            }
        }
    }
    store_tile(m, t, sums);
}

/* The panels stay in cache while the rows pass over them. */
INLINE void multiply_panels(const struct tile_matmul *m, enum lane lane, size_t column,
                            size_t panels, struct prefetcher *ahead)
{
    size_t row = 0;

    for (; m->M - row >= STRIP && m->M - row != 8; row += STRIP)
        multiply_tile(m, (struct tile){lane, row, STRIP, column, panels}, ahead);
    for (; m->M - row >= 4; row += 4)
        multiply_tile(m, (struct tile){lane, row, 4, column, panels}, ahead);
    for (; row < m->M; row++)
        multiply_tile(m, (struct tile){lane, row, 1, column, panels}, ahead);
}

INLINE void multiply_lanes(const struct tile_matmul *shared, enum lane lane)
{
    /* A local copy stays in registers: vector stores could alias the original. */
    const struct tile_matmul m = *shared;
    size_t turns = divide_up(m.N, WIDEST * PANEL) * divide_up(m.M, STRIP) * divide_up(m.K, STRETCH);
    struct prefetcher ahead = prefetcher_for(m.upcoming, m.N * m.K * sizeof(float), turns);
    size_t column = 0;

    assert(m.N % PANEL == 0);
    for (; m.N - column >= WIDEST * PANEL; column += WIDEST * PANEL)
        multiply_panels(&m, lane, column, WIDEST, &ahead);
    for (; m.N - column >= 2 * PANEL; column += 2 * PANEL)
        multiply_panels(&m, lane, column, 2, &ahead);
    if (column < m.N)
        multiply_panels(&m, lane, column, 1, &ahead);
}

static void matmul_f32(const struct tile_matmul *m)
{
    multiply_lanes(m, ONE_FLOAT);
}

static void matmul_bf16(const struct tile_matmul *m)
{
    multiply_lanes(m, TWO_BF16);
}

static void matmul_int16_vnni(const struct tile_matmul *m)
{
    multiply_lanes(m, TWO_SHORTS);
}

static void matmul_int8_vnni(const struct tile_matmul_int8 *m)
{
    struct tile_matmul by_fours = {
        .out = m->out,
        .out_stride = m->N,
        .left = (const float *)m->left,
        .row_stride = m->K / 4,
        .k_stride = 1,
        .right = (const float *)m->right,
        .M = m->M,
        .N = m->N,
        .K = m->K / 4,
        .upcoming = m->upcoming,
        .finish = m->finish,
    };

    multiply_lanes(&by_fours, FOUR_BYTES);
}

static void matmul_scores(const struct tile_matmul *m)
{
    multiply_lanes(m, FOUR_SIGNED_BYTES);
}

static_assert(BYTE_HEAD == (int)GROUP, "a key or a query is one group of vectors");

static void keys_to_bytes(uint8_t *out, float *steps, const float *in, size_t stride, size_t rows)
{
    /* `flaws` stays zero unless a key has a NaN, which smaller() and larger() would drop. */
    floats lows[WAYS], highs[WAYS], flaws[WAYS] = {0}, per_step[WAYS], x[WAYS];

    EACH_WAY (w)
        lows[w] = highs[w] = load(in, w, GROUP);
    for (size_t row = 0; row < rows; row++) {
        EACH_WAY (w) {
            x[w] = load(in + row * stride, w, GROUP);
            lows[w] = smaller(lows[w], x[w]);
            highs[w] = larger(highs[w], x[w]);
            flaws[w] = fused(x[w], splat(0), flaws[w]);
        }
    }
    EACH_WAY (w) {
        floats step = (highs[w] - lows[w]) / UINT8_MAX + 1e-10F + flaws[w];

        store(steps, w, GROUP, step);
        per_step[w] = 1 / step;
    }
    for (size_t row = 0; row < rows; row++) {
        EACH_WAY (w)
            x[w] = (load(in + row * stride, w, GROUP) - lows[w]) * per_step[w];
        store_bytes(out + row * BYTE_HEAD, x);
    }
}

static void queries_to_bytes(uint8_t *out, float *row_steps, const float *in, size_t stride,
                             size_t rows, const float *steps)
{
    for (size_t row = 0; row < rows; row++, in += stride, out += BYTE_HEAD) {
        floats x[WAYS];
        words most = {0};

        EACH_WAY (w) {
            x[w] = load(in, w, GROUP) * load(steps, w, GROUP);
            most = larger_words(most, (words)magnitude(x[w]));
        }

        float reach = largest_magnitude(most) + 1e-20F;
        row_steps[row] = reach * (1.0F / INT8_MAX);
        EACH_WAY (w)
            x[w] = fused(x[w], splat(INT8_MAX / reach), splat(128));
        /* Rounded as unsigned, and then moved down by 128. */
        store_bytes(out, x);
        _mm512_storeu_si512(out, _mm512_loadu_si512(out) ^ _mm512_set1_epi8(INT8_MIN));
    }
}

/* Without VNNI, as with AVX2, the bound on the weights lets two products share one widening. */
INLINE void multiply_byte_group(words sums[BYTE_STRIP][WIDEST], const uint8_t *left,
                                const int8_t *right, size_t K)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < BYTE_STRIP; i++) {
        __m512i low = broadcast_four(left + i * K);
        __m512i high = broadcast_four(left + i * K + 4);

#pragma GCC unroll 4
        for (size_t j = 0; j < WIDEST; j++) {
            const int8_t *weights = right + j * PANEL * K;
            __m512i narrow = _mm512_add_epi16(
                _mm512_maddubs_epi16(low, _mm512_loadu_si512(weights)),
                _mm512_maddubs_epi16(high, _mm512_loadu_si512(weights + 4 * PANEL)));

            sums[i][j] += (words)_mm512_madd_epi16(narrow, _mm512_set1_epi16(1));
        }
    }
}

INLINE void multiply_byte_tile(const struct tile_matmul_int8 *m, size_t row, size_t column,
                               struct prefetcher *ahead)
{
    const uint8_t *left = m->left + row * m->K;
    const int8_t *right = m->right + column * m->K;
    words sums[BYTE_STRIP][WIDEST] = {0};

    for (size_t done = 0; done < m->K; done += ROTATION) {
        prefetch(ahead);
        for (size_t k = done; k < done + ROTATION; k += BYTE_GROUP)
            multiply_byte_group(sums, left + k, right + k * PANEL, m->K);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < BYTE_STRIP; i++) {
        float *out = m->out + (row + i) * m->N + column;

#pragma GCC unroll 4
        for (size_t j = 0; j < WIDEST; j++)
            _mm512_storeu_ps(out + j * PANEL, _mm512_cvtepi32_ps((__m512i)sums[i][j]));
    }
}

static void matmul_int8(const struct tile_matmul_int8 *shared)
{
    const struct tile_matmul_int8 copy = *shared, *m = &copy;
    size_t turns = m->N / (WIDEST * PANEL) * (m->M / BYTE_STRIP) * (m->K / ROTATION);
    struct prefetcher ahead = prefetcher_for(m->upcoming, m->N * m->K, turns);

    assert(m->M % BYTE_STRIP == 0 && m->N % (WIDEST * PANEL) == 0 && m->K % ROTATION == 0);
    for (size_t row = 0; row < m->M; row += BYTE_STRIP) {
        for (size_t column = 0; column < m->N; column += WIDEST * PANEL)
            multiply_byte_tile(m, row, column, &ahead);
    }
}

void kernels_use_avx512_matmul(struct kernels *kernels)
{
    kernels->matmul_f32 = matmul_f32;
    /* Four panels with this K fit in L1. */
    kernels->k_slice = 96;
    kernels->matmul_int8 = matmul_int8;
    /* With two ports for vectors, a product of pairs and its sum take as long as two FMAs. */
    kernels->int16_is_faster = false;
}

void kernels_use_vnni_matmul(struct kernels *kernels)
{
    kernels->matmul_int8 = matmul_int8_vnni;
    kernels->matmul_bf16 = matmul_bf16;
    kernels->keys_to_bytes = keys_to_bytes;
    kernels->queries_to_bytes = queries_to_bytes;
    kernels->matmul_scores = matmul_scores;
    kernels->matmul_int16 = matmul_int16_vnni;
    kernels->int16_is_faster = true;
}
