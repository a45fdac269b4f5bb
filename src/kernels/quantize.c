#include "quantize.h"
#include "polynomials.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Rounding four weights can add 2, and a set must stay within 128. */
#define SET_LIMIT 126.0F

/* A channel that is small in the samples may be large later: add this share of the mean power. */
#define POWER_FLOOR 0.25F

static void column_means(float *means, const float *matrix, size_t rows, size_t width)
{
    for (const float *row = matrix; row < matrix + rows * width; row += width) {
#pragma omp simd
        for (size_t k = 0; k < width; k++)
            means[k] += row[k] / (float)rows;
    }
}

/* Each column's mean squared distance from `centres`, kept above zero by the floor. */
static void column_powers(float *powers, const float *matrix, const float *centres, size_t rows,
                          size_t width, float floor_share)
{
    float total = 0;

    for (const float *row = matrix; row < matrix + rows * width; row += width) {
#pragma omp simd
        for (size_t k = 0; k < width; k++)
            powers[k] += (row[k] - centres[k]) * (row[k] - centres[k]);
    }
    for (size_t k = 0; k < width; k++)
        total += powers[k];
    for (size_t k = 0; k < width; k++)
        powers[k] = total > 0 ? powers[k] / total * (float)width + floor_share : 1;
}

bool weight_quantizer_init(struct weight_quantizer *quantizer, struct linear *linear,
                           const struct linear_weights *source, const float *samples, size_t count,
                           struct error *err)
{
    size_t K = linear->matmul->K;
    float *gain = memory_new(2 * K, sizeof *gain, err);

    if (!gain)
        return false;
    *quantizer = (struct weight_quantizer){linear, source, gain, gain + K};

    float *input_powers = linear->input_gain;
    float *weight_powers = gain;
    column_means(linear->input_shift, samples, count, source->inputs);
    column_powers(input_powers, samples, linear->input_shift, count, source->inputs, POWER_FLOOR);
    column_powers(weight_powers, source->weights, quantizer->zeros, source->outputs, source->inputs,
                  FLT_EPSILON);

    /* Rounding noise goes with the product of the two sides' norms, which this minimises. */
    for (size_t k = 0; k < source->inputs; k++) {
        float balance = sqrtf(sqrtf(input_powers[k] / weight_powers[k]));

        linear->input_gain[k] = 1 / balance;
        gain[k] = balance / ROTATION;
    }
    return true;
}

void weight_quantizer_release(struct weight_quantizer *quantizer)
{
    free(quantizer->gain);
}

/* The larger of the sum of the positive weights and that of the negative ones. */
static inline float set_reach(const float *w)
{
    float magnitudes = fabsf(w[0]) + fabsf(w[1]) + fabsf(w[4]) + fabsf(w[5]);

    return 0.5F * (magnitudes + fabsf(w[0] + w[1] + w[4] + w[5]));
}

/* Where sums are wide, one weight may fill a byte, and steps are about a third finer. */
static float step_for_weights(const struct kernels *kernels, const float *weights, size_t K)
{
    return fmaxf(kernels->largest(weights, K, 1, K) / SET_LIMIT, FLT_MIN);
}

static float step_for_sets(const float *weights, size_t K)
{
    float widest = FLT_MIN * SET_LIMIT;

    for (const float *group = weights; group < weights + K; group += BYTE_GROUP) {
        float first = set_reach(group);
        float second = set_reach(group + 2);
        float reach = first > second ? first : second;

        widest = reach > widest ? reach : widest;
    }
    return widest / SET_LIMIT;
}

void quantize_output(const struct weight_quantizer *quantizer, const struct kernels *kernels,
                     int8_t *out, float *scratch, size_t output)
{
    struct linear *linear = quantizer->linear;
    const float *weights = quantizer->source->weights + output * linear->inputs;
    const float *shift = linear->input_shift;
    size_t K = linear->matmul->K;
    float shifted = 0;
    int32_t sum = 0;

#pragma omp simd reduction(+ : shifted)
    for (size_t k = 0; k < linear->inputs; k++)
        shifted += weights[k] * shift[k];

    memset(scratch + linear->inputs, 0, (K - linear->inputs) * sizeof *scratch);
    memcpy(scratch, weights, linear->inputs * sizeof *scratch);
    kernels->rotate(scratch, scratch, quantizer->zeros, quantizer->gain, K);

    float step = matmul_has_wide_sums(linear->matmul) ? step_for_weights(kernels, scratch, K)
                                                      : step_for_sets(scratch, K);
    float per_step = 1 / step;
#pragma omp simd reduction(+ : sum)
    for (size_t k = 0; k < K; k++) {
        float rounded = scratch[k] * per_step + ROUNDING_BIAS - ROUNDING_BIAS;
        /* Weights that overflow give NaN here, and in every result too. */
        int32_t level = fabsf(rounded) <= SET_LIMIT ? (int32_t)rounded : 0;

        out[k] = (int8_t)level;
        sum += level;
    }
    linear->column_steps[output] = step;
    linear->column_sums[output] = step * (float)sum;
    linear->bias[output] = quantizer->source->bias[output] + shifted;
}
