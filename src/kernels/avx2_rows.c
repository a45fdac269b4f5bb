/* Kernels that work along one row, for AVX2 with FMA. portable.c says the same in plain C. */
#include "kernels.h"
#include "polynomials.h"

#include "syzencoder/base/macros.h"

#include <assert.h>
#include <immintrin.h>
#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 8, WAYS = 4, BLOCK = WAYS * LANES };

INLINE __m256 splat(float value)
{
    return _mm256_set1_ps(value);
}

INLINE __m256i first_lanes(size_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* These three take the number of values `left` in the row, and treat lanes past it as absent. */
INLINE __m256 load(const float *in, size_t left)
{
    if (__builtin_expect(left >= LANES, 1))
        return _mm256_loadu_ps(in);
    return _mm256_maskload_ps(in, first_lanes(left));
}

INLINE void store(float *out, __m256 values, size_t left)
{
    if (__builtin_expect(left >= LANES, 1))
        _mm256_storeu_ps(out, values);
    else
        _mm256_maskstore_ps(out, first_lanes(left), values);
}

INLINE __m256 pad_with(__m256 padding, __m256 values, size_t left)
{
    if (__builtin_expect(left >= LANES, 1))
        return values;
    return _mm256_blendv_ps(padding, values, _mm256_castsi256_ps(first_lanes(left)));
}

/* Exchanges lanes that are 1, 2 or 4 apart. */
INLINE __m256 swap(__m256 v, int distance)
{
    if (distance == 4)
        return _mm256_permute2f128_ps(v, v, 1);
    return distance == 2 ? _mm256_permute_ps(v, 0x4e) : _mm256_permute_ps(v, 0xb1);
}

INLINE float sum_of_lanes(__m256 v)
{
    v += swap(v, 4);
    v += swap(v, 2);
    return _mm256_cvtss_f32(v + swap(v, 1));
}

INLINE float largest_lane(__m256 v)
{
    v = _mm256_max_ps(v, swap(v, 4));
    v = _mm256_max_ps(v, swap(v, 2));
    return _mm256_cvtss_f32(_mm256_max_ps(v, swap(v, 1)));
}

/*
 * An exponential is a chain of some twenty dependent steps, more than the processor will overlap by
 * itself. So these work on WAYS vectors at once, step by step.
 */
#define EACH_WAY(w) _Pragma("GCC unroll 4") for (size_t w = 0; (w) < WAYS; (w)++)

INLINE void polynomial(__m256 out[WAYS], const float *coefficients, size_t count,
                       const __m256 x[WAYS])
{
    EACH_WAY (w)
        out[w] = splat(coefficients[0]);
#pragma GCC unroll 8
    for (size_t i = 1; i < count; i++) {
        EACH_WAY (w)
            out[w] = _mm256_fmadd_ps(out[w], x[w], splat(coefficients[i]));
    }
}

/* In place, for x <= 0. Here and below, max and min give their second operand if either is NaN. */
INLINE void power_of_two(__m256 x[WAYS])
{
    __m256 whole[WAYS];
    __m256 fraction[WAYS];

    EACH_WAY (w) {
        x[w] = _mm256_max_ps(splat(EXP2_FLOOR), x[w]);
        whole[w] = x[w] + splat(ROUNDING_BIAS);
        fraction[w] = x[w] - (whole[w] - splat(ROUNDING_BIAS));
    }
    polynomial(x, exp2_fit, COUNT_OF(exp2_fit), fraction);
    EACH_WAY (w) {
        __m256i exponent = _mm256_slli_epi32(_mm256_castps_si256(whole[w]), 23);

        x[w] = _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(x[w]), exponent));
    }
}

INLINE void normal_tail(__m256 tail[WAYS], __m256 distance[WAYS], const float *in)
{
    EACH_WAY (w) {
        __m256 magnitude = _mm256_andnot_ps(splat(-0.0F), _mm256_loadu_ps(in + w * LANES));

        distance[w] = _mm256_min_ps(splat(TAIL_END), magnitude);
    }
    polynomial(tail, log2_tail_fit, COUNT_OF(log2_tail_fit), distance);
    power_of_two(tail);
}

/* Copies the end of a row into a whole block. */
INLINE float *fill_block(float block[BLOCK], const float *in, size_t left, float padding)
{
    EACH_WAY (w) {
        size_t count = left - min_size(left, w * LANES);

        store(block + w * LANES, pad_with(splat(padding), load(in + w * LANES, count), count),
              LANES);
    }
    return block;
}

static void add(float *out, const float *a, const float *b, size_t n)
{
    for (size_t i = 0; i < n; i += LANES)
        store(out + i, load(a + i, n - i) + load(b + i, n - i), n - i);
}

INLINE void gelu_block(float *out, const float *in)
{
    __m256 tail[WAYS];
    __m256 distance[WAYS];

    normal_tail(tail, distance, in);
    EACH_WAY (w) {
        __m256 positive = _mm256_max_ps(splat(0), _mm256_loadu_ps(in + w * LANES));

        _mm256_storeu_ps(out + w * LANES, _mm256_fnmadd_ps(distance[w], tail[w], positive));
    }
}

static void gelu_row(float *out, const float *in, size_t n)
{
    float rest[BLOCK];

    for (; n >= BLOCK; n -= BLOCK, in += BLOCK, out += BLOCK)
        gelu_block(out, in);
    if (n > 0) {
        gelu_block(rest, fill_block(rest, in, n, 0));
        memcpy(out, rest, n * sizeof *out);
    }
}

INLINE void gelu_backward_block(float *out, const float *gradient, const float *in)
{
    __m256 tail[WAYS];
    __m256 distance[WAYS];
    __m256 density[WAYS];

    normal_tail(tail, distance, in);
    EACH_WAY (w) {
        density[w] =
            _mm256_fmadd_ps(distance[w] * distance[w], splat(DENSITY_SLOPE), splat(DENSITY_OFFSET));
    }
    power_of_two(density);
    EACH_WAY (w) {
        __m256 above_half = _mm256_fmadd_ps(distance[w], density[w], splat(0.5F) - tail[w]);
        __m256 sign = _mm256_and_ps(_mm256_loadu_ps(in + w * LANES), splat(-0.0F));
        __m256 slope = splat(0.5F) + _mm256_xor_ps(above_half, sign);

        _mm256_storeu_ps(out + w * LANES, _mm256_loadu_ps(gradient + w * LANES) * slope);
    }
}

static void gelu_backward_row(float *out, const float *gradient, const float *in, size_t n)
{
    float rest[BLOCK];
    float rest_in[BLOCK];

    for (; n >= BLOCK; n -= BLOCK, gradient += BLOCK, in += BLOCK, out += BLOCK)
        gelu_backward_block(out, gradient, in);
    if (n > 0) {
        gelu_backward_block(rest, fill_block(rest, gradient, n, 0), fill_block(rest_in, in, n, 0));
        memcpy(out, rest, n * sizeof *out);
    }
}

static void normalize(float *out, const float *in, const float *gain, const float *bias,
                      float epsilon, size_t n)
{
    __m256 sums = splat(0);
    __m256 squares = splat(0);

    for (size_t i = 0; i < n; i += LANES)
        sums += load(in + i, n - i);

    __m256 mean = splat(sum_of_lanes(sums) / (float)n);
    for (size_t i = 0; i < n; i += LANES) {
        __m256 centred = pad_with(splat(0), load(in + i, n - i) - mean, n - i);

        squares = _mm256_fmadd_ps(centred, centred, squares);
    }

    __m256 scale = splat(1 / sqrtf(sum_of_lanes(squares) / (float)n + epsilon));
    for (size_t i = 0; i < n; i += LANES) {
        __m256 unit = (load(in + i, n - i) - mean) * scale;

        store(out + i, _mm256_fmadd_ps(unit, load(gain + i, n - i), load(bias + i, n - i)), n - i);
    }
}

INLINE __m256 largest_of_block(const float *in)
{
    return _mm256_max_ps(
        _mm256_max_ps(_mm256_loadu_ps(in), _mm256_loadu_ps(in + LANES)),
        _mm256_max_ps(_mm256_loadu_ps(in + 2 * LANES), _mm256_loadu_ps(in + 3 * LANES)));
}

/* Returns the block's sum, still spread over the lanes. */
INLINE __m256 exponentiate_block(float *block, __m256 peak, __m256 scale)
{
    __m256 x[WAYS];

    EACH_WAY (w)
        x[w] = (_mm256_loadu_ps(block + w * LANES) - peak) * scale;
    power_of_two(x);
    EACH_WAY (w)
        _mm256_storeu_ps(block + w * LANES, x[w]);
    return (x[0] + x[1]) + (x[2] + x[3]);
}

static float exponentiate(float *row, float scale, size_t n)
{
    size_t whole = n - n % BLOCK;
    float rest[BLOCK];
    __m256 peaks = largest_of_block(fill_block(rest, row + whole, n - whole, -INFINITY));
    __m256 sums = splat(0);

    for (size_t i = 0; i < whole; i += BLOCK)
        peaks = _mm256_max_ps(peaks, largest_of_block(row + i));
    peaks = splat(largest_lane(peaks));

    for (size_t i = 0; i < whole; i += BLOCK)
        sums += exponentiate_block(row + i, peaks, splat(scale * LOG2_E));
    if (whole < n) {
        sums += exponentiate_block(rest, peaks, splat(scale * LOG2_E));
        memcpy(row + whole, rest, (n - whole) * sizeof *row);
    }
    return sum_of_lanes(sums);
}

static float pair_up(float *pairs, const float *a, const float *b, float factor, size_t n)
{
    __m256i sums = _mm256_setzero_si256();

    for (size_t i = 0; i < n; i += LANES) {
        __m256 low = _mm256_fmadd_ps(load(a + i, n - i), splat(factor), splat(ROUNDING_BIAS));
        __m256 high = _mm256_fmadd_ps(load(b + i, n - i), splat(factor), splat(ROUNDING_BIAS));
        __m256i both = _mm256_blend_epi16((__m256i)low, _mm256_slli_epi32((__m256i)high, 16), 0xaa);

        store(pairs + i, (__m256)both, n - i);
        sums = _mm256_add_epi32(sums, _mm256_madd_epi16(both, _mm256_set1_epi16(1)));
    }
    return sum_of_lanes(_mm256_cvtepi32_ps(sums));
}

INLINE __m256 larger_bits(__m256 a, __m256 b)
{
    return (__m256)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

static float largest(const float *in, size_t stride, size_t rows, size_t n)
{
    __m256 most = splat(0);

    for (size_t row = 0; row < rows; row++, in += stride) {
        for (size_t i = 0; i < n; i += LANES)
            most = larger_bits(most, _mm256_andnot_ps(splat(-0.0F), load(in + i, n - i)));
    }
    most = larger_bits(most, swap(most, 4));
    most = larger_bits(most, swap(most, 2));
    return _mm256_cvtss_f32(larger_bits(most, swap(most, 1)));
}

/* The three butterflies that stay inside a register. */
INLINE __m256 rotate_lanes(__m256 v)
{
    v = _mm256_fmadd_ps(v, _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1), swap(v, 1));
    v = _mm256_fmadd_ps(v, _mm256_setr_ps(1, 1, -1, -1, 1, 1, -1, -1), swap(v, 2));
    return _mm256_fmadd_ps(v, _mm256_setr_ps(1, 1, 1, 1, -1, -1, -1, -1), swap(v, 4));
}

static void rotate(float *out, const float *in, const float *shift, const float *gain, size_t n)
{
    enum { VECTORS = ROTATION / LANES };

    assert(n % ROTATION == 0);
    for (size_t first = 0; first < n; first += ROTATION) {
        __m256 v[VECTORS];

#pragma GCC unroll 8
        for (size_t i = 0; i < VECTORS; i++) {
            size_t at = first + i * LANES;

            v[i] = rotate_lanes((load(in + at, LANES) - load(shift + at, LANES)) *
                                load(gain + at, LANES));
        }
#pragma GCC unroll 3
        for (size_t stage = 0; stage < 3; stage++) {
#pragma GCC unroll 8
            for (size_t i = 0; i < VECTORS; i++) {
                size_t partner = i ^ 1U << stage;

                if (i < partner) {
                    __m256 difference = v[i] - v[partner];

                    v[i] += v[partner];
                    v[partner] = difference;
                }
            }
        }
#pragma GCC unroll 8
        for (size_t i = 0; i < VECTORS; i++)
            store(out + first + i * LANES, v[i], LANES);
    }
}

INLINE __m256i levels(const float *in, float low, float per_step)
{
    return _mm256_cvtps_epi32((load(in, LANES) - splat(low)) * splat(per_step));
}

static struct byte_scale quantize(uint8_t *out, const float *in, size_t n)
{
    __m256 lows = splat(in[0]);
    __m256 highs = lows;

    assert(n % ROTATION == 0);
    for (size_t i = 0; i < n; i += LANES) {
        lows = _mm256_min_ps(lows, load(in + i, LANES));
        highs = _mm256_max_ps(highs, load(in + i, LANES));
    }

    float low = -largest_lane(-lows);
    float step = (largest_lane(highs) - low) / UINT8_MAX;
    float per_step = step > 0 ? 1 / step : 0;
    for (size_t i = 0; i < n; i += 4 * LANES) {
        __m256i first = _mm256_packs_epi32(levels(in + i, low, per_step),
                                           levels(in + i + LANES, low, per_step));
        __m256i second = _mm256_packs_epi32(levels(in + i + 2 * LANES, low, per_step),
                                            levels(in + i + 3 * LANES, low, per_step));
        /* Packing works within 128-bit halves; this puts the values back in order. */
        __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));

        _mm256_storeu_si256((__m256i *)(out + i), bytes);
    }
    return (struct byte_scale){low, step};
}

static void dequantize(float *out, const float *in, struct byte_scale row,
                       const struct column_scales *columns, size_t n)
{
    struct column_scales c = *columns;

    for (size_t i = 0; i < n; i += LANES) {
        __m256 step = splat(row.step) * load(c.steps + i, n - i);
        __m256 offset =
            _mm256_fmadd_ps(splat(row.low), load(c.sums + i, n - i), load(c.bias + i, n - i));

        store(out + i, _mm256_fmadd_ps(load(in + i, n - i), step, offset), n - i);
    }
}

void kernels_use_avx2_rows(struct kernels *kernels)
{
    kernels->add = add;
    kernels->gelu = gelu_row;
    kernels->gelu_backward = gelu_backward_row;
    kernels->normalize = normalize;
    kernels->exponentiate = exponentiate;
    kernels->pair_up = pair_up;
    kernels->largest = largest;
    kernels->rotate = rotate;
    kernels->quantize = quantize;
    kernels->dequantize = dequantize;
}
