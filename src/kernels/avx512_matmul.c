/* Matrix products for AVX-512 and its VNNI, where a panel is one vector wide. */
#include "kernels.h"

#include "syzencoder/base/macros.h"

#include <assert.h>
#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))

enum {
    CACHE_LINE = 64,
    /* Twenty-four sums leave room for four weights and a broadcast. */
    STRIP = 6,
    WIDEST = 4,
    /* Depth between two rounds of prefetching: a cache line of each row on the left. */
    STRETCH = CACHE_LINE / sizeof(float),
    BYTE_STRIP = 4,
};

typedef uint32_t integers __attribute__((vector_size(64)));

/* Walks over the next block of weights at the pace that ends with this product. */
struct prefetcher {
    const char *next;
    size_t lines; /* in a turn */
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

/* What 32 bits of a matrix hold. With VNNI, one instruction multiplies and adds any of them. */
enum lane { ONE_FLOAT, TWO_SHORTS, FOUR_BYTES };

/* In assembly, as the intrinsics would let the compiler use VNNI anywhere in this file. */
INLINE __m512 multiply_add(enum lane lane, __m512 sums, __m512 left, __m512 right)
{
    if (lane == TWO_SHORTS)
        __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    else if (lane == FOUR_BYTES)
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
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

INLINE void store_tile(const struct multiplication *m, struct tile t, __m512 sums[STRIP][WIDEST])
{
#pragma GCC unroll 6
    for (size_t i = 0; i < t.rows; i++) {
        float *out = m->out + (t.row + i) * m->out_stride + t.column;

#pragma GCC unroll 4
        for (size_t j = 0; j < t.panels; j++, out += PANEL) {
            if (t.lane != ONE_FLOAT)
                sums[i][j] = _mm512_cvtepi32_ps((__m512i)sums[i][j]);
            else if (m->accumulate)
                sums[i][j] += _mm512_loadu_ps(out);
            _mm512_storeu_ps(out, sums[i][j]);
        }
    }
}

INLINE void multiply_tile(const struct multiplication *m, struct tile t, struct prefetcher *ahead)
{
    const float *left = m->left + t.row * m->row_stride;
    const float *right = m->right + t.column * m->depth;
    __m512 sums[STRIP][WIDEST] = {0};

    for (size_t done = 0; done < m->depth; done += STRETCH) {
        const float *end = right + min_size(STRETCH, m->depth - done) * PANEL;

        prefetch(ahead);
#pragma GCC unroll 6
        for (size_t i = 0; i < t.rows; i++)
            _mm_prefetch(left + (t.rows + i) * m->row_stride, _MM_HINT_T0);
        for (; right < end; right += PANEL, left += m->depth_stride) {
            __m512 weights[WIDEST];

#pragma GCC unroll 4
            for (size_t j = 0; j < t.panels; j++)
                weights[j] = _mm512_loadu_ps(right + j * PANEL * m->depth);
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
INLINE void multiply_panels(const struct multiplication *m, enum lane lane, size_t column,
                            size_t panels, struct prefetcher *ahead)
{
    size_t row = 0;

    for (; m->rows - row >= STRIP && m->rows - row != 8; row += STRIP)
        multiply_tile(m, (struct tile){lane, row, STRIP, column, panels}, ahead);
    for (; m->rows - row >= 4; row += 4)
        multiply_tile(m, (struct tile){lane, row, 4, column, panels}, ahead);
    for (; row < m->rows; row++)
        multiply_tile(m, (struct tile){lane, row, 1, column, panels}, ahead);
}

INLINE void multiply_lanes(const struct multiplication *shared, enum lane lane)
{
    /* Vector stores may alias anything, but not a copy whose address never leaves. */
    const struct multiplication m = *shared;
    size_t turns = divide_up(m.columns, WIDEST * PANEL) * divide_up(m.rows, STRIP) *
                   divide_up(m.depth, STRETCH);
    struct prefetcher ahead =
        prefetcher_for(m.upcoming, m.columns * m.depth * sizeof(float), turns);
    size_t column = 0;

    assert(m.columns % PANEL == 0);
    for (; m.columns - column >= WIDEST * PANEL; column += WIDEST * PANEL)
        multiply_panels(&m, lane, column, WIDEST, &ahead);
    for (; m.columns - column >= 2 * PANEL; column += 2 * PANEL)
        multiply_panels(&m, lane, column, 2, &ahead);
    if (column < m.columns)
        multiply_panels(&m, lane, column, 1, &ahead);
}

static void multiply(const struct multiplication *m)
{
    multiply_lanes(m, ONE_FLOAT);
}

static void multiply_pairs_with_vnni(const struct multiplication *m)
{
    multiply_lanes(m, TWO_SHORTS);
}

static void multiply_bytes_with_vnni(const struct byte_multiplication *m)
{
    struct multiplication by_fours = {
        .out = m->out,
        .out_stride = m->columns,
        .left = (const float *)m->left,
        .row_stride = m->depth / 4,
        .depth_stride = 1,
        .right = (const float *)m->right,
        .rows = m->rows,
        .columns = m->columns,
        .depth = m->depth / 4,
        .upcoming = m->upcoming,
    };

    multiply_lanes(&by_fours, FOUR_BYTES);
}

/* Without VNNI, as with AVX2, the bound on the weights lets two products share one widening. */
INLINE void multiply_byte_group(integers sums[BYTE_STRIP][WIDEST], const uint8_t *left,
                                const int8_t *right, size_t depth)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < BYTE_STRIP; i++) {
        __m512i low = broadcast_four(left + i * depth);
        __m512i high = broadcast_four(left + i * depth + 4);

#pragma GCC unroll 4
        for (size_t j = 0; j < WIDEST; j++) {
            const int8_t *weights = right + j * PANEL * depth;
            __m512i narrow = _mm512_add_epi16(
                _mm512_maddubs_epi16(low, _mm512_loadu_si512(weights)),
                _mm512_maddubs_epi16(high, _mm512_loadu_si512(weights + 4 * PANEL)));

            sums[i][j] += (integers)_mm512_madd_epi16(narrow, _mm512_set1_epi16(1));
        }
    }
}

INLINE void multiply_byte_tile(const struct byte_multiplication *m, size_t row, size_t column,
                               struct prefetcher *ahead)
{
    const uint8_t *left = m->left + row * m->depth;
    const int8_t *right = m->right + column * m->depth;
    integers sums[BYTE_STRIP][WIDEST] = {0};

    for (size_t done = 0; done < m->depth; done += ROTATION) {
        prefetch(ahead);
        for (size_t k = done; k < done + ROTATION; k += BYTE_GROUP)
            multiply_byte_group(sums, left + k, right + k * PANEL, m->depth);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < BYTE_STRIP; i++) {
        float *out = m->out + (row + i) * m->columns + column;

#pragma GCC unroll 4
        for (size_t j = 0; j < WIDEST; j++)
            _mm512_storeu_ps(out + j * PANEL, _mm512_cvtepi32_ps((__m512i)sums[i][j]));
    }
}

static void multiply_bytes(const struct byte_multiplication *shared)
{
    const struct byte_multiplication copy = *shared, *m = &copy;
    size_t turns = m->columns / (WIDEST * PANEL) * (m->rows / BYTE_STRIP) * (m->depth / ROTATION);
    struct prefetcher ahead = prefetcher_for(m->upcoming, m->columns * m->depth, turns);

    assert(m->rows % BYTE_STRIP == 0 && m->columns % (WIDEST * PANEL) == 0 &&
           m->depth % ROTATION == 0);
    for (size_t row = 0; row < m->rows; row += BYTE_STRIP) {
        for (size_t column = 0; column < m->columns; column += WIDEST * PANEL)
            multiply_byte_tile(m, row, column, &ahead);
    }
}

void kernels_use_avx512_products(struct kernels *kernels)
{
    kernels->multiply = multiply;
    /* Four panels of this depth stay in the first-level cache. */
    kernels->slice_depth = 96;
    kernels->multiply_bytes = multiply_bytes;
    /* With two ports for vectors, a product of pairs and its sum take as long as two FMAs. */
    kernels->pairs_are_faster = false;
}

void kernels_use_vnni_products(struct kernels *kernels)
{
    kernels->multiply_bytes = multiply_bytes_with_vnni;
    kernels->multiply_pairs = multiply_pairs_with_vnni;
    kernels->pairs_are_faster = true;
}
