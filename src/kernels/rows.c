/* The kernels that work along rows. This file is built once for each instruction set. */
#include "kernels.h"
#include "polynomials.h"
#include "vectors.h"

#include <assert.h>
#include <math.h>

#define SIGN_BIT 0x80000000U

INLINE floats magnitude(floats x)
{
    return (floats)((words)x & ~SIGN_BIT);
}

INLINE void polynomial(floats out[WAYS], const float *coefficients, size_t count,
                       const floats x[WAYS])
{
    EACH_WAY (w)
        out[w] = splat(coefficients[0]);
#pragma GCC unroll 8
    for (size_t i = 1; i < count; i++) {
        EACH_WAY (w)
            out[w] = fused(out[w], x[w], splat(coefficients[i]));
    }
}

/* In place, for x up to a little above 0. A NaN stays one. */
INLINE void power_of_two(floats x[WAYS], bool rough)
{
    floats whole[WAYS], fraction[WAYS];

    EACH_WAY (w) {
        x[w] = larger(splat(EXP2_FLOOR), x[w]);
        whole[w] = x[w] + ROUNDING_BIAS;
        fraction[w] = x[w] - (whole[w] - ROUNDING_BIAS);
    }
    if (rough)
        polynomial(x, rough_exp2_fit, COUNT_OF(rough_exp2_fit), fraction);
    else
        polynomial(x, exp2_fit, COUNT_OF(exp2_fit), fraction);
    EACH_WAY (w)
        x[w] = (floats)((words)x[w] + ((words)whole[w] << 23));
}

/* The tail of the normal distribution beyond |x|, and that distance as the fit clamps it. */
INLINE void normal_tail(floats tail[WAYS], floats distance[WAYS], const floats x[WAYS], bool rough)
{
    EACH_WAY (w)
        distance[w] = smaller(splat(rough ? ROUGH_TAIL_END : TAIL_END), magnitude(x[w]));
    if (!rough) {
        polynomial(tail, log2_tail_fit, COUNT_OF(log2_tail_fit), distance);
        power_of_two(tail, false);
        return;
    }
    polynomial(tail, tail_root_fit, COUNT_OF(tail_root_fit), distance);
#pragma GCC unroll 3
    for (int squarings = 0; squarings < 3; squarings++) {
        EACH_WAY (w)
            tail[w] *= tail[w];
    }
}

INLINE void apply_gelu(floats x[WAYS], bool rough)
{
    floats tail[WAYS], distance[WAYS];

    normal_tail(tail, distance, x, rough);
    EACH_WAY (w)
        x[w] = fused(-distance[w], tail[w], larger(splat(0), x[w]));
}

/* Multiplies by GELU's derivative at the values of `in`. */
INLINE void apply_gelu_slope(floats gradient[WAYS], const float *in, size_t count)
{
    floats x[WAYS], tail[WAYS], distance[WAYS], density[WAYS];

    EACH_WAY (w)
        x[w] = load(in, w, count);
    normal_tail(tail, distance, x, false);
    EACH_WAY (w)
        density[w] = fused(distance[w] * distance[w], splat(DENSITY_SLOPE), splat(DENSITY_OFFSET));
    power_of_two(density, false);
    EACH_WAY (w) {
        floats above_half = fused(distance[w], density[w], 0.5F - tail[w]);

        gradient[w] *= 0.5F + (floats)((words)above_half ^ ((words)x[w] & SIGN_BIT));
    }
}

static void gelu(float *out, const float *in, size_t n)
{
    floats x[WAYS];

    EACH_GROUP(n, {
        EACH_WAY (w)
            x[w] = load(in + at, w, count);
        apply_gelu(x, false);
        EACH_WAY (w)
            store(out + at, w, count, x[w]);
    });
}

static void gelu_backward_row(float *out, const float *gradient, const float *in, size_t n)
{
    floats x[WAYS];

    EACH_GROUP(n, {
        EACH_WAY (w)
            x[w] = load(gradient + at, w, count);
        apply_gelu_slope(x, in + at, count);
        EACH_WAY (w)
            store(out + at, w, count, x[w]);
    });
}

/* One group of columns, from `column` on, down all the rows: their scales stay in registers. */
INLINE void finish_columns(const struct tile_finish *shared, size_t column, size_t count)
{
    /* A local copy stays in registers: vector stores could alias the original. */
    const struct tile_finish t = *shared;
    floats bias[WAYS] = {0}, steps[WAYS] = {0}, totals[WAYS] = {0}, x[WAYS];

    EACH_WAY (w) {
        if (t.bias)
            bias[w] = load(t.bias + column, w, count);
        if (t.row_scales) {
            steps[w] = load(t.column_steps + column, w, count);
            totals[w] = load(t.column_sums + column, w, count);
        }
    }
    for (size_t row = 0, at = column; row < t.rows; row++, at += t.stride) {
        EACH_WAY (w)
            x[w] = load(t.sums + row * BLOCK_COLUMNS + column, w, count);
        if (t.row_scales) {
            floats step = splat(t.row_scales[row].step), low = splat(t.row_scales[row].low);

            EACH_WAY (w)
                x[w] = fused(x[w], step * steps[w], fused(low, totals[w], bias[w]));
        } else {
            EACH_WAY (w)
                x[w] += bias[w];
        }
        if (t.residual) {
            EACH_WAY (w)
                x[w] += load(t.residual + at, w, count);
        }
        if (t.before_gelu) {
            EACH_WAY (w)
                store(t.before_gelu + at, w, count, x[w]);
        }
        if (t.gelu)
            apply_gelu(x, t.rough);
        else if (t.gelu_slope_at)
            apply_gelu_slope(x, t.gelu_slope_at + at, count);
        EACH_WAY (w)
            store(t.out + at, w, count, x[w]);
    }
}

static void finish(const struct tile_finish *tile)
{
    EACH_GROUP(tile->columns, finish_columns(tile, at, count));
}

static void normalize(float *out, const float *in, const float *gain, const float *bias,
                      float epsilon, size_t n)
{
    floats sums[WAYS] = {0}, squares[WAYS] = {0};

    EACH_GROUP(n, {
        EACH_WAY (w)
            sums[w] += load(in + at, w, count);
    });

    floats mean = sum_of(sums) / (float)n;
    EACH_GROUP(n, {
        EACH_WAY (w) {
            floats centred = load_padded(in + at, w, count, mean) - mean;

            squares[w] = fused(centred, centred, squares[w]);
}
});

float scale = 1 / sqrtf(sum_of(squares)[0] / (float)n + epsilon);
    EACH_GROUP(n, {
        EACH_WAY (w) {
            floats unit = (load(in + at, w, count) - mean) * scale;

            store(out + at, w, count,
                  fused(unit, load(gain + at, w, count), load(bias + at, w, count)));
    }
    });
    }

    INLINE floats peak_of(const float *row, size_t n)
    {
        floats peaks[WAYS];

        EACH_WAY (w)
            peaks[w] = splat(-INFINITY);
        EACH_GROUP(n, {
            EACH_WAY (w)
                peaks[w] = larger(peaks[w], load_padded(row + at, w, count, splat(-INFINITY)));
        });
        return largest_of(peaks);
    }

    INLINE float exponentiate_from(float *row, floats peak, float scale, size_t n, bool rough)
    {
        floats sums[WAYS] = {0}, x[WAYS];

        scale *= LOG2_E;
        EACH_GROUP(n, {
            EACH_WAY (w)
                x[w] = (load_padded(row + at, w, count, splat(-INFINITY)) - peak) * scale;
            power_of_two(x, rough);
            EACH_WAY (w) {
                store(row + at, w, count, x[w]);
                sums[w] += x[w];
            }
        });
        return sum_of(sums)[0];
    }

    static float exponentiate(float *row, float scale, size_t n)
    {
        return exponentiate_from(row, peak_of(row, n), scale, n, false);
    }

    /* Returns the sum of the integers, which is right if none is negative and it is below 2^16. */
    INLINE uint32_t pair_row(float *pairs, const float *a, const float *b, float factor, size_t n)
    {
        words sums = {0};

    EACH_GROUP(n, {
        EACH_WAY (w) {
            words low = (words)fused(load(a + at, w, count), splat(factor), splat(ROUNDING_BIAS));
            words high = (words)fused(load(b + at, w, count), splat(factor), splat(ROUNDING_BIAS));
            words both = (low & UINT16_MAX) | high << 16;

            store(pairs + at, w, count, (floats)both);
            sums += both;
    }
    });
    EACH_DISTANCE(d)
    sums += (words)swap((floats)sums, d);
    return (sums[0] & UINT16_MAX) + (sums[0] >> 16);
    }

    static void pair_up(float *pairs, const float *a, const float *b, size_t stride, size_t rows,
                        size_t n, float factor)
    {
        for (size_t row = 0; row < rows; row++)
            pair_row(pairs + row * round_up(n, PANEL), a + row * stride, b + row * stride, factor,
                     n);
    }

    /* Each step ends in a slow sum across lanes. Three rows are under way at once, to fill the
     * wait. */
    static void softmax_in_pairs(float *totals, float *scores, size_t stride, size_t rows, size_t n,
                                 float scale)
    {
        size_t half = divide_up(n, 2);
        floats peak = peak_of(scores, n);

        for (size_t i = 0; i <= rows; i++) {
            floats next_peak = i + 1 < rows ? peak_of(scores + (i + 1) * stride, n) : peak;

            if (i < rows) {
                totals[i] = exponentiate_from(scores + i * stride, peak, scale, n, true);
                if (n % 2 == 1)
                    scores[i * stride + n] = 0;
            }
            if (i > 0) {
                float *row = scores + (i - 1) * stride;
                float sum = totals[i - 1];
                uint32_t rounded = pair_row(row, row, row + half, INT16_MAX / sum, half);

                totals[i - 1] = isfinite(sum) ? (float)rounded : NAN;
            }
            peak = next_peak;
        }
    }

    /* Magnitudes compare as their bits do, and a NaN is the largest. */
    static float largest(const float *in, size_t stride, size_t rows, size_t n)
    {
        words most = {0};

        for (size_t row = 0; row < rows; row++, in += stride) {
            EACH_GROUP(n, {
                EACH_WAY (w)
                    most = larger_words(most, (words)magnitude(load(in + at, w, count)));
            });
        }
        EACH_DISTANCE(d)
        most = larger_words(most, (words)swap((floats)most, d));
        return ((floats)most)[0];
    }

    enum { ROTATED_VECTORS = ROTATION / LANES };

#define EACH_ROTATED(i) _Pragma("GCC unroll 16") for (size_t i = 0; (i) < ROTATED_VECTORS; (i)++)

    /* The butterflies inside each vector, and then those between vectors. */
    INLINE void transform(floats v[ROTATED_VECTORS])
    {
        static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        words lane;

        memcpy(&lane, numbers, sizeof lane);
        EACH_DISTANCE(d)
        {
            floats signs =
                (floats)((words)splat(1) | ((words)((lane & (uint32_t)d) != 0) & SIGN_BIT));

            EACH_ROTATED(i)
            v[i] = fused(v[i], signs, swap(v[i], d));
        }
#pragma GCC unroll 4
        for (size_t d = ROTATED_VECTORS / 2; d > 0; d /= 2) {
            EACH_ROTATED(i)
            {
                if (i & d) {
                    floats sum = v[i - d] + v[i];

                    v[i] = v[i - d] - v[i];
                    v[i - d] = sum;
                }
            }
        }
    }

    static struct byte_scale rotate(float *out, const float *in, const float *shift,
                                    const float *gain, size_t n, const float *upcoming)
    {
        floats lows[WAYS], highs[WAYS], v[ROTATED_VECTORS];

        assert(n % ROTATION == 0);
        EACH_WAY (w)
            highs[w] = -(lows[w] = splat(INFINITY));
        for (size_t at = 0; at < n; at += ROTATION) {
#pragma GCC unroll 4
            for (size_t i = 0; i < ROTATION; i += PANEL)
                __builtin_prefetch(upcoming + at + i, 0, SECOND_LEVEL);
            EACH_ROTATED(i)
            {
                v[i] = (load(in + at, i, ROTATION) - load(shift + at, i, ROTATION)) *
                       load(gain + at, i, ROTATION);
            }
            transform(v);
            EACH_ROTATED(i)
            {
                store(out + at, i, ROTATION, v[i]);
                lows[i % WAYS] = smaller(lows[i % WAYS], v[i]);
                highs[i % WAYS] = larger(highs[i % WAYS], v[i]);
            }
        }
        EACH_WAY (w)
            lows[w] = -lows[w];

        float low = -largest_of(lows)[0];
        return (struct byte_scale){low, (largest_of(highs)[0] - low) / UINT8_MAX};
    }

    static void quantize(uint8_t *out, const float *in, struct byte_scale scale, size_t n)
    {
        float per_step = scale.step > 0 ? 1 / scale.step : 0;
        floats levels[WAYS];

        assert(n % ROTATION == 0);
        for (size_t at = 0; at < n; at += GROUP) {
            EACH_WAY (w)
                levels[w] = (load(in + at, w, GROUP) - scale.low) * per_step;
            store_bytes(out + at, levels);
        }
    }

    void IN_THIS_SET(kernels_use_rows)(struct kernels *kernels)
    {
        kernels->gelu = gelu;
        kernels->gelu_backward = gelu_backward_row;
        kernels->finish = finish;
        kernels->normalize = normalize;
        kernels->exponentiate = exponentiate;
        kernels->pair_up = pair_up;
        kernels->softmax_in_pairs = softmax_in_pairs;
        kernels->largest = largest;
        kernels->rotate = rotate;
        kernels->quantize = quantize;
    }
