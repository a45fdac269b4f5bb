/*
 * Kernels that a compiler vectorises as well as we could by hand. This file is built once for each
 * instruction set.
 */
#include "kernels.h"
#include "vectors.h"

#include <math.h>
#include <string.h>

static void add(float *out, const float *a, const float *b, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        out[i] = a[i] + b[i];
}

static void scale(float *out, const float *in, float factor, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        out[i] = in[i] * factor;
}

static bool any_at_least(const float *in, float floor, size_t n)
{
    int found = 0;

#pragma omp simd reduction(| : found)
    for (size_t i = 0; i < n; i++)
        found |= in[i] >= floor ? -1 : 0;
    return found != 0;
}

/* To the nearest, and a tie to even. A NaN that arithmetic made stays one. */
static void round_to_bf16(uint16_t *out, const float *in, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++) {
        uint32_t bits;

        memcpy(&bits, &in[i], sizeof bits);
        out[i] = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
}

static void update_square(float *restrict out, float *restrict matrix, const float *column,
                          const float *row, const float *next)
{
    enum { ROWS = 4 }; /* to each load of `row` and store of `out` */

    memset(out, 0, SQUARE * sizeof *out);
    for (size_t top = 0; top < SQUARE; top += ROWS) {
#pragma omp simd
        for (size_t j = 0; j < SQUARE; j++) {
            float sum = out[j], factor = row[j];

#pragma GCC unroll 4
            for (size_t i = 0; i < ROWS; i++) {
                float cell = matrix[(top + i) * SQUARE + j] + column[top + i] * factor;

                matrix[(top + i) * SQUARE + j] = cell;
                sum += next[top + i] * cell;
            }
            out[j] = sum;
        }
    }
}

/* Two rounds of multiplying and folding make neighbouring counters independent. */
static inline uint32_t scramble(uint32_t counter)
{
    counter = (counter ^ counter >> 16) * 0x7feb352d;
    return (counter ^ counter >> 15) * 0x846ca68b;
}

static void drop(float *out, const float *in, struct dropout row, size_t first, size_t n)
{
    uint32_t counter = (uint32_t)(row.seed + first);
    int32_t threshold = (int32_t)(row.rate * 0x1p24F);
    float boost = 1 / (1 - row.rate);

#pragma omp simd
    for (uint32_t i = 0; i < (uint32_t)n; i++)
        out[i] = (int32_t)(scramble(counter + i) >> 8) < threshold ? 0 : in[i] * boost;
}

static void softmax_backward(float *gradient, float *exponentials, float share, float factor,
                             size_t n)
{
    float expected = 0;

#pragma omp simd reduction(+ : expected)
    for (size_t i = 0; i < n; i++) {
        exponentials[i] *= share;
        expected += exponentials[i] * gradient[i];
    }
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        gradient[i] = factor * exponentials[i] * (gradient[i] - expected);
}

/* The row's mean and variance cost less to compute again than to keep. */
static void normalize_backward(float *gradient, float *gain_terms, const float *in,
                               const float *gain, float epsilon, size_t n)
{
    float sum = 0;
    float squares = 0;
    float dnorm_sum = 0;
    float dnorm_dot = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < n; i++)
        sum += in[i];

    float mean = sum / (float)n;
#pragma omp simd reduction(+ : squares, dnorm_sum, dnorm_dot)
    for (size_t i = 0; i < n; i++) {
        squares += (in[i] - mean) * (in[i] - mean);
        dnorm_sum += gradient[i] * gain[i];
        dnorm_dot += gradient[i] * gain[i] * (in[i] - mean);
    }

    float variance = squares / (float)n + epsilon;
    float rstd = 1 / sqrtf(variance);
    if (gain_terms) {
#pragma omp simd
        for (size_t i = 0; i < n; i++)
            gain_terms[i] = gradient[i] * (in[i] - mean) * rstd;
    }

    float offset = dnorm_sum / (float)n;
    float slope = dnorm_dot / ((float)n * variance);
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        gradient[i] = rstd * (gradient[i] * gain[i] - offset - slope * (in[i] - mean));
}

/* The moments of a weight that is seldom used would decay into subnormals, which are slow. */
static inline float unless_negligible(float average)
{
    return fabsf(average) < 1e-30F ? 0 : average;
}

static void adamw(const struct adamw *step, size_t first, size_t n)
{
    const struct adamw s = *step;

#pragma omp simd
    for (size_t i = first; i < first + n; i++) {
        float gradient = s.gradients[i] * s.gradient_scale;
        float m = s.beta1 * s.first_moments[i] + (1 - s.beta1) * gradient;
        float v = s.beta2 * s.second_moments[i] + (1 - s.beta2) * gradient * gradient;

        s.values[i] =
            s.values[i] * s.shrink - m * s.first_scale / (sqrtf(v * s.second_scale) + s.epsilon);
        s.first_moments[i] = unless_negligible(m);
        s.second_moments[i] = unless_negligible(v);
        s.gradients[i] = 0;
    }
}

void IN_THIS_SET(kernels_use_loops)(struct kernels *kernels)
{
    kernels->add = add;
    kernels->scale = scale;
    kernels->any_at_least = any_at_least;
    kernels->round_to_bf16 = round_to_bf16;
    kernels->update_square = update_square;
    kernels->drop = drop;
    kernels->softmax_backward = softmax_backward;
    kernels->normalize_backward = normalize_backward;
    kernels->adamw = adamw;
}
