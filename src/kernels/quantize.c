#include "quantize.h"
#include "polynomials.h"

#include "syzencoder/base/floats.h"

#include <assert.h>
#include <endian.h>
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

/* In the sketch, a first token has this many times the power of a run of tokens. */
#define FIRST_TOKEN_POWER 32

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

/*
 * Sets a column of the sketch to the mean of some samples, as the matmul sees it, and returns that
 * mean's power. If `power` is not zero, the column is scaled to have it.
 */
static float sketch_column(const struct weight_quantizer *quantizer, size_t column,
                           const float *samples, struct span rows, float power)
{
    const struct linear *linear = quantizer->linear;
    size_t K = linear->matmul->K;
    float *mean = quantizer->feedback; /* not yet in use */

    column_means(mean, samples + rows.start * linear->inputs, span_length(rows), linear->inputs);
    quantizer->kernels->rotate(mean, mean, linear->input_shift, linear->input_gain, K, mean);

    float found = (float)(floats_dot(mean, mean, K) / (double)K);
    float factor = power > 0 && found > FLT_MIN ? sqrtf(power) / sqrtf(found) : 1;
    for (size_t k = 0; k < K; k++)
        quantizer->sketch[k * SKETCH + column] = mean[k] * factor;
    memset(mean, 0, K * sizeof *mean);
    return found;
}

/* The means of runs of samples, which keep what neighbours share, and then first tokens. */
static void make_sketch(const struct weight_quantizer *quantizer, const float *samples,
                        struct sequence_rows sequences)
{
    size_t count = rows_in(sequences), firsts = min_size(sequences.count, SKETCH / 2);
    size_t runs = min_size(count, SKETCH - firsts);
    float power = 0;

    for (size_t i = 0; i < runs; i++) {
        power += sketch_column(quantizer, i, samples,
                               (struct span){i * count / runs, (i + 1) * count / runs}, 0);
    }
    for (size_t i = 0; i < firsts; i++) {
        size_t row = sequences.spans[i].start;

        sketch_column(quantizer, runs + i, samples, (struct span){row, row + 1},
                      FIRST_TOKEN_POWER * power / (float)runs);
    }
    quantizer->kernels->scale(quantizer->sketch, quantizer->sketch,
                              power > FLT_MIN ? 1 / sqrtf(DAMPING * power) : 0,
                              quantizer->linear->matmul->K * SKETCH);
}

/*
 * With x[k] for a row of the sketch, least squares gives feedback[k] = (I + Σ x[j] ⊗ x[j])⁻¹ x[k],
 * over j >= k. Going backwards, Sherman and Morrison's formula adds one term at a time.
 */
static void solve_feedback(const struct weight_quantizer *quantizer)
{
    _Alignas(64) float inverse[SKETCH * SKETCH] = {0};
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

bool weight_quantizer_init(struct weight_quantizer *quantizer, const float *samples,
                           struct sequence_rows sequences, struct error *err)
{
    size_t K = quantizer->linear->matmul->K;

    quantizer->gain = memory_new(2 * K + (2 * K + 1) * SKETCH, sizeof(float), err);
    if (!quantizer->gain)
        return false;
    quantizer->zeros = quantizer->gain + K;
    quantizer->sketch = quantizer->zeros + K;
    quantizer->feedback = quantizer->sketch + K * SKETCH;
    choose_shift_and_gain(quantizer, samples, rows_in(sequences));
    make_sketch(quantizer, samples, sequences);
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
static inline float choose_level(float weight, float nudge)
{
    float rounded = weight + at_most(at_least(nudge, -0.5F), 0.5F) + ROUNDING_BIAS - ROUNDING_BIAS;

    /* Weights that overflow give NaN here, and in every result too. */
    return fabsf(rounded) <= INT8_MAX ? rounded : 0;
}

/* The state of rounding a block's outputs together, one input after another. */
struct rounding {
    _Alignas(
        64) float drift[SKETCH * BLOCK_COLUMNS]; /* each output's error so far, on the sketch */
    float nudges[BLOCK_COLUMNS];
    float errors[BLOCK_COLUMNS];
    float sums[BLOCK_COLUMNS];
    uint32_t latest[BLOCK_COLUMNS]; /* each output's last four levels, the oldest in the low byte */
};

static void round_panel(struct rounding *r, const float weights[PANEL], size_t first)
{
#pragma omp simd
    for (size_t i = first; i < first + PANEL; i++) {
        float level = choose_level(weights[i - first], r->nudges[i]);

        r->latest[i] = r->latest[i] >> 8 | (uint32_t)(int32_t)level << 24;
        r->sums[i] += level;
        r->errors[i] = weights[i - first] - level;
    }
}

void quantize_block(const struct weight_quantizer *quantizer, int8_t *out, float *scratch,
                    size_t first, size_t count)
{
    struct linear *linear = quantizer->linear;
    size_t K = linear->matmul->K;
    struct rounding r = {0};
    float panels[BLOCK_COLUMNS / PANEL][PANEL][PANEL] = {0};

    for (size_t i = 0; i < count; i++)
        scale_output(quantizer, scratch + i * K, first + i);
    for (size_t k = 0; k < K; k++) {
        if (k % PANEL == 0)
            panels_from_rows(quantizer->kernels, **panels, scratch + k, K, count, PANEL);
        for (size_t i = 0; i < count; i += PANEL)
            round_panel(&r, panels[i / PANEL][k % PANEL], i);
        for (size_t i = 0; k % 4 == 3 && i < count; i++)
            memcpy(out + i * K + k - 3, &(uint32_t){htole32(r.latest[i])}, 4);
        quantizer->kernels->update_square(r.nudges, r.drift, quantizer->sketch + k * SKETCH,
                                          r.errors, quantizer->feedback + (k + 1) * SKETCH);
    }
    for (size_t i = 0; i < count; i++)
        linear->column_sums[first + i] = linear->column_steps[first + i] * r.sums[i];
}
