/* The kernels that work along rows. This file is built once for each instruction set. */
#include "kernels.h"
#include "vector_math.h"

#include <assert.h>
#include <math.h>

enum { ROWS_AHEAD = 8 }; /* of the one that is being finished, to prefetch */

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

/* GELU of `in` or, given a `gradient`, that times GELU's derivative. */
INLINE void gelu_group(float *out, const float *gradient, const float *in, size_t count)
{
    floats x[WAYS];

    EACH_WAY (w)
        x[w] = load(gradient ? gradient : in, w, count);
    if (gradient)
        apply_gelu_slope(x, in, count);
    else
        apply_gelu(x, false);
    EACH_WAY (w)
        store(out, w, count, x[w]);
}

static void gelu(float *out, const float *in, size_t n)
{
    EACH_GROUP(n, gelu_group(out + at, NULL, in + at, count));
}

static void gelu_backward_row(float *out, const float *gradient, const float *in, size_t n)
{
    EACH_GROUP(n, gelu_group(out + at, gradient + at, in + at, count));
}

/* A tile's rows lie far apart in the output, where the processor's own prefetcher cannot follow. */
INLINE void prefetch_group(const float *matrix, size_t at)
{
    if (!matrix)
        return;
#pragma GCC unroll 4
    for (size_t i = 0; i < GROUP; i += PANEL)
        __builtin_prefetch(matrix + at + i, 0, SECOND_LEVEL);
}

/* One group of columns, from `column` on, down all the rows: their scales stay in registers. */
INLINE void finish_columns(const struct tile_finish *shared, const float *sums, struct span rows,
                           size_t column, size_t count)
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
    sums += column;
    for (size_t row = rows.start; row < rows.end; row++, sums += BLOCK_COLUMNS) {
        if (row + ROWS_AHEAD < t.rows && t.offsets[row + ROWS_AHEAD] != NOWHERE) {
            size_t ahead = t.offsets[row + ROWS_AHEAD] + column;

            prefetch_group(t.residual == t.out ? NULL : t.residual, ahead);
            prefetch_group(t.before_gelu, ahead);
            prefetch_group(t.gelu_slope_at, ahead);
            prefetch_group(t.out, ahead);
        }
        if (t.offsets[row] == NOWHERE)
            continue;

        size_t at = t.offsets[row] + column;
        EACH_WAY (w)
            x[w] = load(sums, w, count);
        if (row < t.paired_rows) {
            EACH_WAY (w)
                x[w] += load(sums + BLOCK_COLUMNS, w, count) / UINT8_MAX;
        }
        if (t.row_scales) {
            struct byte_scale scale = t.row_scales[row];

            EACH_WAY (w)
                x[w] = dequantize(x[w], scale.low, scale.step, steps[w], totals[w], bias[w]);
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

void IN_THIS_SET(finish)(const struct tile_finish *tile, const float *sums, struct span rows)
{
    EACH_GROUP(tile->columns, finish_columns(tile, sums, rows, at, count));
}

/* Adds up a group's distances from `centre`, or their squares. */
INLINE void add_moments(floats sums[WAYS], const float *in, size_t count, floats centre,
                        bool squared)
{
    EACH_WAY (w) {
        floats x = load_padded(in, w, count, centre);

        sums[w] = squared ? fused(x - centre, x - centre, sums[w]) : sums[w] + x;
    }
}

INLINE void normalize_group(float *out, const float *in, const float *gain, const float *bias,
                            size_t count, floats mean, float scale)
{
    EACH_WAY (w) {
        floats unit = (load(in, w, count) - mean) * scale;

        store(out, w, count, fused(unit, load(gain, w, count), load(bias, w, count)));
    }
}

static void normalize(float *out, const float *in, const float *gain, const float *bias,
                      float epsilon, size_t n)
{
    floats sums[WAYS] = {0}, squares[WAYS] = {0};

    EACH_GROUP(n, add_moments(sums, in + at, count, splat(0), false));

    floats mean = sum_of(sums) / (float)n;
    EACH_GROUP(n, add_moments(squares, in + at, count, mean, true));

    float scale = 1 / sqrtf(sum_of(squares)[0] / (float)n + epsilon);
    EACH_GROUP(n, normalize_group(out + at, in + at, gain + at, bias + at, count, mean, scale));
}

INLINE void raise_peaks(floats peaks[WAYS], const float *in, size_t count)
{
    EACH_WAY (w)
        peaks[w] = larger(peaks[w], load_padded(in, w, count, splat(-INFINITY)));
}

INLINE floats peak_of(const float *row, size_t n)
{
    floats peaks[WAYS];

    EACH_WAY (w)
        peaks[w] = splat(-INFINITY);
    EACH_GROUP(n, raise_peaks(peaks, row + at, count));
    return largest_of(peaks);
}

INLINE void exponentiate_group(float *group, size_t count, floats sums[WAYS], floats peak,
                               float scale, bool rough)
{
    floats x[WAYS];

    EACH_WAY (w) {
        x[w] = load_padded(group, w, count, splat(-INFINITY));
        x[w] = rough ? fused(x[w], splat(scale), -peak * scale) : (x[w] - peak) * scale;
    }
    power_of_two(x, rough);
    EACH_WAY (w) {
        store(group, w, count, x[w]);
        sums[w] += x[w];
    }
}

INLINE float exponentiate_from(float *row, floats peak, float scale, size_t n, bool rough)
{
    floats sums[WAYS] = {0};

    EACH_GROUP(n, exponentiate_group(row + at, count, sums, peak, scale * LOG2_E, rough));
    return sum_of(sums)[0];
}

static float exponentiate(float *row, float scale, size_t n)
{
    return exponentiate_from(row, peak_of(row, n), scale, n, false);
}

/* Returns the pairs' sum, still spread over the lanes. */
INLINE words pair_group(float *pairs, const float *a, const float *b, size_t count, float factor)
{
    words sums = {0};

    EACH_WAY (w) {
        words low = (words)fused(load(a, w, count), splat(factor), splat(ROUNDING_BIAS));
        words high = (words)fused(load(b, w, count), splat(factor), splat(ROUNDING_BIAS));
        words both = (low & UINT16_MAX) | high << 16;

        store(pairs, w, count, (floats)both);
        sums += both;
    }
    return sums;
}

/* Returns the sum of the integers, which is right if none is negative and it is below 2^16. */
INLINE uint32_t pair_row(float *pairs, const float *a, const float *b, float factor, size_t n)
{
    words sums = {0};

    EACH_GROUP(n, sums += pair_group(pairs + at, a + at, b + at, count, factor));
#pragma GCC unroll 4
    for (size_t stage = 0; stage < STAGES; stage++)
        sums += (words)swap((floats)sums, 1U << stage);
    return (sums[0] & UINT16_MAX) + (sums[0] >> 16);
}

static void pair_up(float *pairs, const float *a, const float *b, size_t stride, size_t rows,
                    size_t n, float factor)
{
    for (size_t row = 0; row < rows; row++)
        pair_row(pairs + row * round_up(n, PANEL), a + row * stride, b + row * stride, factor, n);
}

/* Each step ends in a slow sum across lanes. Three rows are under way at once, to fill the wait. */
static void softmax_in_pairs(float *totals, float *scores, size_t stride, size_t rows, size_t n,
                             const float *scales)
{
    size_t half = divide_up(n, 2);
    floats peak = peak_of(scores, n);

    for (size_t i = 0; i <= rows; i++) {
        floats next_peak = i + 1 < rows ? peak_of(scores + (i + 1) * stride, n) : peak;

        if (i < rows) {
            totals[i] = exponentiate_from(scores + i * stride, peak, scales[i], n, true);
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

INLINE words magnitudes_of(const float *in, size_t count)
{
    words most = {0};

    EACH_WAY (w)
        most = larger_words(most, (words)magnitude(load(in, w, count)));
    return most;
}

static float largest(const float *in, size_t stride, size_t rows, size_t n)
{
    words most = {0};

    for (size_t row = 0; row < rows; row++, in += stride)
        EACH_GROUP(n, most = larger_words(most, magnitudes_of(in + at, count)));
    return largest_magnitude(most);
}

enum { ROTATED = ROTATION / LANES }; /* vectors */

/* The butterflies between the lanes of a vector. */
INLINE floats transform_lanes(floats v)
{
#pragma GCC unroll 4
    for (size_t stage = 0; stage < STAGES; stage++) {
        floats signs = {0};

#pragma GCC unroll 16
        for (size_t lane = 0; lane < LANES; lane++)
            signs[lane] = lane >> stage & 1 ? -1 : 1;
        v = fused(v, signs, swap(v, 1U << stage));
    }
    return v;
}

/* And those between vectors. */
INLINE void transform_vectors(floats v[ROTATED])
{
#pragma GCC unroll 4
    for (size_t stage = 1; stage <= (size_t)__builtin_ctz(ROTATED); stage++) {
#pragma GCC unroll 16
        for (size_t i = 0; i < ROTATED; i++) {
            size_t partner = i ^ ROTATED >> stage;

            if (i < partner) {
                floats difference = v[i] - v[partner];

                v[i] += v[partner];
                v[partner] = difference;
            }
        }
    }
}

static struct byte_scale rotate(float *out, const float *in, const float *shift, const float *gain,
                                size_t n, const float *upcoming)
{
    floats lows[WAYS], highs[WAYS], v[ROTATED];

    assert(n % ROTATION == 0);
    EACH_WAY (w)
        highs[w] = -(lows[w] = splat(INFINITY));
    for (size_t at = 0; at < n; at += ROTATION) {
#pragma GCC unroll 16
        for (size_t i = 0; i < ROTATED; i++) {
            if (i * LANES % PANEL == 0)
                __builtin_prefetch(upcoming + at + i * LANES, 0, SECOND_LEVEL);
            v[i] = transform_lanes((load(in + at, i, ROTATION) - load(shift + at, i, ROTATION)) *
                                   load(gain + at, i, ROTATION));
        }
        transform_vectors(v);
#pragma GCC unroll 16
        for (size_t i = 0; i < ROTATED; i++) {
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
    kernels->finish = IN_THIS_SET(finish);
    kernels->normalize = normalize;
    kernels->exponentiate = exponentiate;
    kernels->pair_up = pair_up;
    kernels->softmax_in_pairs = softmax_in_pairs;
    kernels->largest = largest;
    kernels->rotate = rotate;
    kernels->quantize = quantize;
}
