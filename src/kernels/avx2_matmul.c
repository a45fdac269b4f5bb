/* Matmuls for AVX2 with FMA. */
#define LANES 8

#include "kernels.h"
#include "vectors.h"

#include <assert.h>

enum {
    CACHE_LINE = 64,
    /* Twelve sums, two weights and a broadcast fill all but one of the sixteen registers. */
    STRIP = 6,
    INTEGER_STRIP = 4,
};

/* Prefetches the next block of weights, paced to finish when this matmul does. */
struct prefetcher {
    const char *next;
    size_t step;
};

static struct prefetcher prefetcher_for(const void *upcoming, size_t bytes, size_t turns)
{
    return (struct prefetcher){upcoming, min_size(bytes / turns, CACHE_LINE)};
}

INLINE void prefetch(struct prefetcher *prefetcher)
{
    _mm_prefetch(prefetcher->next, _MM_HINT_T1);
    prefetcher->next += prefetcher->step;
}

INLINE void multiply_tile(const struct tile_matmul *m, size_t row, size_t rows, size_t column,
                          struct prefetcher *ahead)
{
    const float *left = m->left + row * m->row_stride;
    const float *right = m->right + column * m->K;
    const float *end = right + m->K * PANEL;
    __m256 sums[STRIP][2];

#pragma GCC unroll 6
    for (size_t i = 0; i < rows; i++)
        sums[i][0] = sums[i][1] = _mm256_setzero_ps();

#pragma GCC unroll 2
    for (; right < end; right += PANEL, left += m->k_stride) {
        __m256 first = _mm256_loadu_ps(right);
        __m256 second = _mm256_loadu_ps(right + LANES);

        if (ahead)
            prefetch(ahead);
#pragma GCC unroll 6
        for (size_t i = 0; i < rows; i++) {
            __m256 factor = _mm256_set1_ps(left[i * m->row_stride]);

            sums[i][0] = _mm256_fmadd_ps(factor, first, sums[i][0]);
            sums[i][1] = _mm256_fmadd_ps(factor, second, sums[i][1]);
        }
    }

    float *out = m->out + row * m->out_stride + column;
#pragma GCC unroll 6
    for (size_t i = 0; i < rows; i++, out += m->out_stride) {
        if (m->accumulate) {
            sums[i][0] += _mm256_loadu_ps(out);
            sums[i][1] += _mm256_loadu_ps(out + LANES);
        }
        _mm256_storeu_ps(out, sums[i][0]);
        _mm256_storeu_ps(out + LANES, sums[i][1]);
    }
}

/* The strip's rows stay in L1 while the panels stream from L2. */
INLINE void multiply_strip(const struct tile_matmul *m, size_t row, size_t rows,
                           struct prefetcher *ahead)
{
    for (size_t column = 0; column < m->N; column += PANEL)
        multiply_tile(m, row, rows, column, ahead);
}

INLINE void multiply_strips(const struct tile_matmul *m, struct prefetcher *ahead)
{
    size_t row = 0;

    /* Fewer than four rows cannot hide the latency of an FMA, so eight rows split into 4 + 4. */
    for (; m->M - row >= STRIP && m->M - row != 8; row += STRIP)
        multiply_strip(m, row, STRIP, ahead);
    for (; m->M - row >= 4; row += 4)
        multiply_strip(m, row, 4, ahead);
    for (; row < m->M; row++)
        multiply_strip(m, row, 1, ahead);
}

static void matmul_f32(const struct tile_matmul *shared)
{
    /* A local copy stays in registers: vector stores could alias the original. */
    const struct tile_matmul m = *shared;
    size_t weights = m.N * m.K;

    assert(m.N % PANEL == 0);
    if (m.upcoming) {
        size_t turns = weights / PANEL * divide_up(m.M, STRIP);
        struct prefetcher ahead = prefetcher_for(m.upcoming, weights * sizeof(float), turns);

        multiply_strips(&m, &ahead);
    } else {
        multiply_strips(&m, NULL);
    }
}

INLINE void store_integers(float *out, const words sums[2])
{
    _mm256_storeu_ps(out, _mm256_cvtepi32_ps((__m256i)sums[0]));
    _mm256_storeu_ps(out + LANES, _mm256_cvtepi32_ps((__m256i)sums[1]));
}

INLINE void multiply_pair_tile(const struct tile_matmul *m, size_t row, size_t rows, size_t column)
{
    const float *left = m->left + row * m->row_stride;
    const float *right = m->right + column * m->K;
    words sums[INTEGER_STRIP][2] = {0};

#pragma GCC unroll 2
    for (const float *end = left + m->K; left < end; left++, right += PANEL) {
        __m256i first = (__m256i)_mm256_loadu_ps(right);
        __m256i second = (__m256i)_mm256_loadu_ps(right + LANES);

#pragma GCC unroll 4
        for (size_t i = 0; i < rows; i++) {
            __m256i pair = (__m256i)_mm256_set1_ps(left[i * m->row_stride]);

            sums[i][0] += (words)_mm256_madd_epi16(pair, first);
            sums[i][1] += (words)_mm256_madd_epi16(pair, second);
        }
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < rows; i++)
        store_integers(m->out + (row + i) * m->out_stride + column, sums[i]);
}

static void matmul_int16(const struct tile_matmul *shared)
{
    const struct tile_matmul m = *shared;
    size_t whole = m.M - m.M % INTEGER_STRIP;

    assert(m.N % PANEL == 0 && m.k_stride == 1);
    for (size_t column = 0; column < m.N; column += PANEL) {
        for (size_t row = 0; row < whole; row += INTEGER_STRIP)
            multiply_pair_tile(&m, row, INTEGER_STRIP, column);
        for (size_t row = whole; row < m.M; row++)
            multiply_pair_tile(&m, row, 1, column);
    }
}

INLINE __m256i load_bytes(const int8_t *bytes)
{
    return _mm256_loadu_si256((const __m256i *)bytes);
}

INLINE __m256i broadcast_four(const uint8_t *bytes)
{
    return _mm256_broadcastd_epi32(_mm_loadu_si32(bytes));
}

/*
 * Widening to 32 bits takes the same port as multiplying. The bound on the weights lets two
 * products share one widening: three multiplies where the usual sequence needs four.
 */
INLINE words multiply_group(__m256i low, __m256i high, __m256i low_weights, __m256i high_weights)
{
    __m256i narrow = _mm256_add_epi16(_mm256_maddubs_epi16(low, low_weights),
                                      _mm256_maddubs_epi16(high, high_weights));

    return (words)_mm256_madd_epi16(narrow, _mm256_set1_epi16(1));
}

INLINE void multiply_byte_tile(const struct tile_matmul_int8 *m, size_t row, size_t column,
                               struct prefetcher *ahead)
{
    const uint8_t *left = m->left + row * m->K;
    const int8_t *right = m->right + column * m->K;
    words sums[INTEGER_STRIP][2] = {0};

    for (const uint8_t *end = left + m->K; left < end;
         left += BYTE_GROUP, right += BYTE_GROUP * PANEL) {
        prefetch(ahead);
#pragma GCC unroll 4
        for (size_t i = 0; i < INTEGER_STRIP; i++) {
            __m256i low = broadcast_four(left + i * m->K);
            __m256i high = broadcast_four(left + i * m->K + 4);

            sums[i][0] += multiply_group(low, high, load_bytes(right), load_bytes(right + 64));
            sums[i][1] += multiply_group(low, high, load_bytes(right + 32), load_bytes(right + 96));
        }
    }

#pragma GCC unroll 4
    for (size_t i = 0; i < INTEGER_STRIP; i++)
        store_integers(m->out + (row + i) * m->N + column, sums[i]);
}

static void matmul_int8(const struct tile_matmul_int8 *shared)
{
    const struct tile_matmul_int8 copy = *shared, *m = &copy;
    size_t weights = m->N * m->K;
    struct prefetcher ahead =
        prefetcher_for(m->upcoming, weights, weights / (BYTE_GROUP * PANEL) * m->M / INTEGER_STRIP);

    assert(m->M % INTEGER_STRIP == 0 && m->N % PANEL == 0 && m->K % BYTE_GROUP == 0);
    for (size_t row = 0; row < m->M; row += INTEGER_STRIP) {
        for (size_t column = 0; column < m->N; column += PANEL)
            multiply_byte_tile(m, row, column, &ahead);
    }
}

/* Eight rows by four columns. Loading halves does the step that would cross 128-bit lanes. */
INLINE void transpose_block(float *out, const float *const in[LANES], size_t k, __m256 kept)
{
    __m256 rows[4];

#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        rows[i] = _mm256_loadu2_m128(in[i + 4] + k, in[i] + k);

    __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]);
    __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]);
    __m256 high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
    __m256 high23 = _mm256_unpackhi_ps(rows[2], rows[3]);

    _mm256_storeu_ps(out, _mm256_and_ps(_mm256_shuffle_ps(low01, low23, 0x44), kept));
    _mm256_storeu_ps(out + PANEL, _mm256_and_ps(_mm256_shuffle_ps(low01, low23, 0xee), kept));
    _mm256_storeu_ps(out + 2 * PANEL, _mm256_and_ps(_mm256_shuffle_ps(high01, high23, 0x44), kept));
    _mm256_storeu_ps(out + 3 * PANEL, _mm256_and_ps(_mm256_shuffle_ps(high01, high23, 0xee), kept));
}

static void transpose(float *panel, const float *in, size_t stride, size_t count, size_t K)
{
    const float *rows[PANEL];
    float kept[PANEL];
    size_t k = 0;

    /* Calls are shorter than a panel. A row past the end reads the first, and is masked out. */
    for (size_t j = 0; j < PANEL; j++) {
        rows[j] = j < count ? in + j * stride : in;
        kept[j] = float_of(j < count ? UINT32_MAX : 0);
    }
    for (; count > 0 && k + 4 <= K; k += 4) {
        transpose_block(panel + k * PANEL, rows, k, _mm256_loadu_ps(kept));
        transpose_block(panel + k * PANEL + LANES, rows + LANES, k, _mm256_loadu_ps(kept + LANES));
    }
    for (; k < K; k++) {
        for (size_t j = 0; j < PANEL; j++)
            panel[k * PANEL + j] = j < count ? in[j * stride + k] : 0;
    }
}

void kernels_use_avx2_matmul(struct kernels *kernels)
{
    kernels->matmul_f32 = matmul_f32;
    kernels->matmul_int8 = matmul_int8;
    kernels->matmul_int16 = matmul_int16;
    kernels->transpose = transpose;
}
