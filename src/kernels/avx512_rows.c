/* The kernels along one row that are bound by arithmetic, for AVX-512. */
#include "kernels.h"
#include "polynomials.h"

#include "syzencoder/base/macros.h"

#include <immintrin.h>
#include <math.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 16 };

INLINE __m512 splat(float value)
{
    return _mm512_set1_ps(value);
}

/* The lanes that the `left` values of a row's end fill. */
INLINE __mmask16 lanes_for(size_t left)
{
    return (__mmask16)((1U << min_size(left, LANES)) - 1);
}

INLINE __m512 polynomial(const float *coefficients, size_t count, __m512 x)
{
    __m512 value = splat(coefficients[0]);

#pragma GCC unroll 8
    for (size_t i = 1; i < count; i++)
        value = _mm512_fmadd_ps(value, x, splat(coefficients[i]));
    return value;
}

/* For x <= 0. Here and below, max and min give their second operand if either is NaN. */
INLINE __m512 power_of_two(__m512 x)
{
    x = _mm512_max_ps(splat(EXP2_FLOOR), x);

    __m512 fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT);
    return _mm512_scalef_ps(polynomial(exp2_fit, COUNT_OF(exp2_fit), fraction), x - fraction);
}

INLINE __m512 distance_of(__m512 x)
{
    return _mm512_min_ps(splat(TAIL_END), _mm512_abs_ps(x));
}

INLINE __m512 normal_tail(__m512 distance)
{
    return power_of_two(polynomial(log2_tail_fit, COUNT_OF(log2_tail_fit), distance));
}

static void add(float *out, const float *a, const float *b, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        __mmask16 lanes = lanes_for(n - i);

        _mm512_mask_storeu_ps(out + i, lanes,
                              _mm512_maskz_loadu_ps(lanes, a + i) +
                                  _mm512_maskz_loadu_ps(lanes, b + i));
    }
}

static void gelu_row(float *out, const float *in, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        __mmask16 lanes = lanes_for(n - i);
        __m512 x = _mm512_maskz_loadu_ps(lanes, in + i);
        __m512 distance = distance_of(x);

        _mm512_mask_storeu_ps(
            out + i, lanes,
            _mm512_fnmadd_ps(distance, normal_tail(distance), _mm512_max_ps(splat(0), x)));
    }
}

static void gelu_backward_row(float *out, const float *gradient, const float *in, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        __mmask16 lanes = lanes_for(n - i);
        __m512 x = _mm512_maskz_loadu_ps(lanes, in + i);
        __m512 distance = distance_of(x);
        __m512 density = power_of_two(
            _mm512_fmadd_ps(distance * distance, splat(DENSITY_SLOPE), splat(DENSITY_OFFSET)));
        __m512 above_half = _mm512_fmadd_ps(distance, density, splat(0.5F) - normal_tail(distance));
        __m512 slope = splat(0.5F) + _mm512_xor_ps(above_half, _mm512_and_ps(x, splat(-0.0F)));

        _mm512_mask_storeu_ps(out + i, lanes, _mm512_maskz_loadu_ps(lanes, gradient + i) * slope);
    }
}

INLINE __m512 exponentiate_lanes(float *values, __mmask16 lanes, __m512 peak, __m512 scale)
{
    __m512 powers = power_of_two((_mm512_mask_loadu_ps(peak, lanes, values) - peak) * scale);

    _mm512_mask_storeu_ps(values, lanes, powers);
    return _mm512_maskz_mov_ps(lanes, powers);
}

static float exponentiate(float *row, float scale, size_t n)
{
    size_t whole = n - n % LANES;
    __mmask16 rest = lanes_for(n - whole);
    __m512 peaks = _mm512_mask_loadu_ps(splat(-INFINITY), rest, row + whole);

    for (size_t i = 0; i < whole; i += LANES)
        peaks = _mm512_max_ps(peaks, _mm512_loadu_ps(row + i));
    peaks = splat(_mm512_reduce_max_ps(peaks));

    __m512 sums = exponentiate_lanes(row + whole, rest, peaks, splat(scale * LOG2_E));
    for (size_t i = 0; i < whole; i += LANES)
        sums += exponentiate_lanes(row + i, lanes_for(LANES), peaks, splat(scale * LOG2_E));
    return _mm512_reduce_add_ps(sums);
}

/* In whole vectors, as gelu_row() reads them next: a load that spans two fresh stores would stall.
 */
static void dequantize(float *out, const float *in, struct byte_scale row,
                       const struct column_scales *columns, size_t n)
{
    struct column_scales c = *columns;

    for (size_t i = 0; i < n; i += LANES) {
        __mmask16 lanes = lanes_for(n - i);
        __m512 step = splat(row.step) * _mm512_maskz_loadu_ps(lanes, c.steps + i);
        __m512 offset = _mm512_fmadd_ps(splat(row.low), _mm512_maskz_loadu_ps(lanes, c.sums + i),
                                        _mm512_maskz_loadu_ps(lanes, c.bias + i));

        _mm512_mask_storeu_ps(out + i, lanes,
                              _mm512_fmadd_ps(_mm512_maskz_loadu_ps(lanes, in + i), step, offset));
    }
}

void kernels_use_avx512_rows(struct kernels *kernels)
{
    kernels->add = add;
    kernels->gelu = gelu_row;
    kernels->gelu_backward = gelu_backward_row;
    kernels->exponentiate = exponentiate;
    kernels->dequantize = dequantize;
}
