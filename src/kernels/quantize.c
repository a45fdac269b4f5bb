#include "quantize.h"
#include "polynomials.h"

#include "syzencoder/base/floats.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Rounding can add 1 to a weight. A weight must stay within 127, and a set of four within 128. */
#define WEIGHT_LIMIT 126.0F
#define SET_LIMIT    124.0F

/* A channel that is small in the samples may be large later: add this share of the mean power. */
#define POWER_FLOOR 0.25F

/* The power of the inputs that the sketch misses, as a share of its own. */
#define DAMPING 0.5F

enum { SKETCH = SQUARE };
static_assert(BLOCK_COLUMNS == (int)SQUARE, "a block's errors on the sketch make a square");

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

static void choose_shift_and_gain(const struct weight_quantizer *quantizer, const float *samples,
                                  size_t count)
{
    const struct linear_weights *source = quantizer->source;
    struct linear *linear = quantizer->linear;
    float *input_powers = linear->input_gain;
    float *weight_powers = quantizer->gain;

    column_means(linear->input_shift, samples, count, source->inputs);
    column_powers(input_powers, samples, linear->input_shift, count, source->inputs, POWER_FLOOR);
    column_powers(weight_powers, source->weights, quantizer->zeros, source->outputs, source->inputs,
                  FLT_EPSILON);

    /* Rounding noise goes with the product of the two sides' norms, which this minimises. */
    for (size_t k = 0; k < source->inputs; k++) {
        float balance = sqrtf(sqrtf(input_powers[k] / weight_powers[k]));

        linear->input_gain[k] = 1 / balance;
        quantizer->gain[k] = balance / ROTATION;
    }
}

/* The means of runs of samples, as the matmul sees them: they keep what neighbours share. */
static void make_sketch(const struct weight_quantizer *quantizer, const float *samples,
                        size_t count)
{
    const struct linear *linear = quantizer->linear;
    size_t K = linear->matmul->K;
    size_t runs = min_size(count, SKETCH);
    float *mean = quantizer->feedback; /* not yet in use */
    float power = 0;

    for (size_t i = 0; i < runs; i++) {
        size_t start = i * count / runs, end = (i + 1) * count / runs;

        column_means(mean, samples + start * linear->inputs, end - start, linear->inputs);
        quantizer->kernels->rotate(mean, mean, linear->input_shift, linear->input_gain, K, mean);
        for (size_t k = 0; k < K; k++) {
            quantizer->sketch[k * SKETCH + i] = mean[k];
            power += mean[k] * mean[k] / (float)K;
        }
        memset(mean, 0, K * sizeof *mean);
    }
    quantizer->kernels->scale(quantizer->sketch, quantizer->sketch,
                              power > FLT_MIN ? 1 / sqrtf(DAMPING * power) : 0, K * SKETCH);
}

/*
 * With x[k] for a row of the sketch, least squares gives feedback[k] = (I + Σ x[j] ⊗ x[j])⁻¹ x[k],
 * over j >= k. Going backwards, Sherman and Morrison's formula adds one term at a time.
 */
static void solve_feedback(const struct weight_quantizer *quantizer)
{
    float inverse[SKETCH * SKETCH] = {0};
    float product[SKETCH] = {0};

    for (size_t i = 0; i < SKETCH; i++)
        inverse[i * SKETCH + i] = 1;
    for (size_t k = quantizer->linear->matmul->K; k-- > 0;) {
        const float *x = quantizer->sketch + k * SKETCH;
        float *feedback = quantizer->feedback + k * SKETCH;
        float negated[SKETCH];
        float divisor = 1;

        quantizer->kernels->scale(negated, product, -1, SKETCH);
        quantizer->kernels->update_square(product, inverse, feedback + SKETCH, negated, x);
        for (size_t i = 0; i < SKETCH; i++)
            divisor += product[i] * x[i];
        quantizer->kernels->scale(feedback, product, 1 / divisor, SKETCH);
    }
}

bool weight_quantizer_init(struct weight_quantizer *quantizer, const float *samples, size_t count,
                           struct error *err)
{
    size_t K = quantizer->linear->matmul->K;

    quantizer->gain = memory_new(2 * K + (2 * K + 1) * SKETCH, sizeof(float), err);
    if (!quantizer->gain)
        return false;
    quantizer->zeros = quantizer->gain + K;
    quantizer->sketch = quantizer->zeros + K;
    quantizer->feedback = quantizer->sketch + K * SKETCH;
    choose_shift_and_gain(quantizer, samples, count);
    make_sketch(quantizer, samples, count);
    solve_feedback(quantizer);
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
    return fmaxf(kernels->largest(weights, K, 1, K) / WEIGHT_LIMIT, FLT_MIN);
}

static float step_for_sets(const float *weights, size_t K)
{
    float widest = FLT_MIN * SET_LIMIT;

    for (const float *group = weights; group < weights + K; group += BYTE_GROUP)
        widest = at_least(widest, at_least(set_reach(group + 2), set_reach(group)));
    return widest / SET_LIMIT;
}

/* Sets an output's step and bias, and gives its rotated weights, [K], in steps. */
static void scale_output(const struct weight_quantizer *quantizer, float *out, size_t output)
{
    const struct kernels *kernels = quantizer->kernels;
    struct linear *linear = quantizer->linear;
    const float *weights = quantizer->source->weights + output * linear->inputs;
    const float *shift = linear->input_shift;
    size_t K = linear->matmul->K;
    float shifted = 0;

#pragma omp simd reduction(+ : shifted)
    for (size_t k = 0; k < linear->inputs; k++)
        shifted += weights[k] * shift[k];

    memset(out + linear->inputs, 0, (K - linear->inputs) * sizeof *out);
    memcpy(out, weights, linear->inputs * sizeof *out);
    kernels->rotate(out, out, quantizer->zeros, quantizer->gain, K, out);

    float step = matmul_has_wide_sums(linear->matmul) ? step_for_weights(kernels, out, K)
                                                      : step_for_sets(out, K);
    kernels->scale(out, out, 1 / step, K);
    linear->column_steps[output] = step;
    linear->bias[output] = quantizer->source->bias[output] + shifted;
}

/* The level just above or just below the weight, whichever is nearer to weight + nudge. */
static inline int8_t choose_level(float weight, float nudge)
{
    float rounded = weight + at_most(at_least(nudge, -0.5F), 0.5F) + ROUNDING_BIAS - ROUNDING_BIAS;

    /* Weights that overflow give NaN here, and in every result too. */
    return (int8_t)(fabsf(rounded) <= INT8_MAX ? rounded : 0);
}

void quantize_block(const struct weight_quantizer *quantizer, int8_t *out, float *scratch,
                    size_t first, size_t count)
{
    struct linear *linear = quantizer->linear;
    size_t K = linear->matmul->K;
    float drift[SKETCH * BLOCK_COLUMNS] = {0}; /* each output's error so far, on the sketch */
    float nudges[BLOCK_COLUMNS] = {0};
    float errors[BLOCK_COLUMNS] = {0};
    int32_t sums[BLOCK_COLUMNS] = {0};

    for (size_t i = 0; i < count; i++)
        scale_output(quantizer, scratch + i * K, first + i);
    for (size_t k = 0; k < K; k++) {
        for (size_t i = 0; i < count; i++) {
            float weight = scratch[i * K + k];
            int8_t level = choose_level(weight, nudges[i]);

            out[i * K + k] = level;
            sums[i] += level;
            errors[i] = weight - (float)level;
        }
        quantizer->kernels->update_square(nudges, drift, quantizer->sketch + k * SKETCH, errors,
                                          quantizer->feedback + (k + 1) * SKETCH);
    }
    for (size_t i = 0; i < count; i++)
        linear->column_sums[first + i] = linear->column_steps[first + i] * (float)sums[i];
}
