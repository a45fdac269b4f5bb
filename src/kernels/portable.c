/* Plain C without branches or calls in its loops, so that a compiler can vectorise it anywhere. */
#include "kernels.h"
#include "polynomials.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/macros.h"

#include <math.h>

static inline float polynomial(const float *coefficients, size_t count, float x)
{
    float value = coefficients[0];

#pragma GCC unroll 8
    for (size_t i = 1; i < count; i++)
        value = value * x + coefficients[i];
    return value;
}

/* For x <= 0. */
static inline float power_of_two(float x)
{
    x = at_least(x, EXP2_FLOOR);

    float whole = x + ROUNDING_BIAS;
    float fraction = x - (whole - ROUNDING_BIAS);
    return float_of((bits_of(whole) + 127) << 23) *
           polynomial(exp2_fit, COUNT_OF(exp2_fit), fraction);
}

static inline float normal_tail(float distance)
{
    return power_of_two(polynomial(log2_tail_fit, COUNT_OF(log2_tail_fit), distance));
}

/* Two rows at a time: their sums fill half of the sixteen 128-bit registers that x86-64 has. */
static void multiply_two_rows(const struct tile_matmul *m, size_t row, size_t column)
{
    size_t count = min_size(2, m->M - row);
    const float *upper = m->left + row * m->row_stride;
    const float *lower = upper + (count - 1) * m->row_stride;
    const float *right = m->right + column * m->K;
    float sums[2][PANEL] = {0};

    for (size_t k = 0; k < m->K; k++, right += PANEL) {
#pragma GCC unroll 16
        for (size_t j = 0; j < PANEL; j++) {
            sums[0][j] += upper[k * m->k_stride] * right[j];
            sums[1][j] += lower[k * m->k_stride] * right[j];
        }
    }
    for (size_t i = 0; i < count; i++) {
        float *out = m->out + (row + i) * m->out_stride + column;

        for (size_t j = 0; j < PANEL; j++)
            out[j] = m->accumulate ? out[j] + sums[i][j] : sums[i][j];
    }
}

static void matmul_f32(const struct tile_matmul *m)
{
    for (size_t row = 0; row < m->M; row += 2) {
        for (size_t column = 0; column < m->N; column += PANEL)
            multiply_two_rows(m, row, column);
    }
}

static void multiply_byte_panel(float *out, const uint8_t *left, const int8_t *right, size_t K)
{
    int32_t sums[PANEL] = {0};

    for (size_t k = 0; k < K; k += 4, left += 4, right += 4 * PANEL) {
#pragma omp simd
        for (size_t j = 0; j < PANEL; j++) {
            sums[j] += left[0] * right[4 * j] + left[1] * right[4 * j + 1] +
                       left[2] * right[4 * j + 2] + left[3] * right[4 * j + 3];
        }
    }
    for (size_t j = 0; j < PANEL; j++)
        out[j] = (float)sums[j];
}

static void matmul_int8(const struct tile_matmul_int8 *m)
{
    for (size_t row = 0; row < m->M; row++) {
        for (size_t column = 0; column < m->N; column += PANEL) {
            multiply_byte_panel(m->out + row * m->N + column, m->left + row * m->K,
                                m->right + column * m->K, m->K);
        }
    }
}

static float pair_up(float *pairs, const float *a, const float *b, float factor, size_t n)
{
    uint32_t sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < n; i++) {
        uint32_t low = bits_of(a[i] * factor + ROUNDING_BIAS);
        uint32_t high = bits_of(b[i] * factor + ROUNDING_BIAS);

        pairs[i] = float_of((low & UINT16_MAX) | high << 16);
        sum += (uint32_t)((int16_t)low + (int16_t)high);
    }
    return (float)(int32_t)sum;
}

static inline uint32_t pair_product(float a, float b)
{
    int32_t low = (int16_t)bits_of(a) * (int16_t)bits_of(b);
    int32_t high = (int16_t)(bits_of(a) >> 16) * (int16_t)(bits_of(b) >> 16);

    return (uint32_t)low + (uint32_t)high;
}

static void multiply_pair_panel(const struct tile_matmul *m, size_t row, size_t column)
{
    const float *left = m->left + row * m->row_stride;
    const float *right = m->right + column * m->K;
    uint32_t sums[PANEL] = {0};

    for (size_t k = 0; k < m->K; k++, left += m->k_stride, right += PANEL) {
#pragma omp simd
        for (size_t j = 0; j < PANEL; j++)
            sums[j] += pair_product(*left, right[j]);
    }
    for (size_t j = 0; j < PANEL; j++)
        m->out[row * m->out_stride + column + j] = (float)(int32_t)sums[j];
}

static void matmul_int16(const struct tile_matmul *m)
{
    for (size_t row = 0; row < m->M; row++) {
        for (size_t column = 0; column < m->N; column += PANEL)
            multiply_pair_panel(m, row, column);
    }
}

/* Magnitudes compare as their bits do, and a NaN is the largest. */
static float largest(const float *in, size_t stride, size_t rows, size_t n)
{
    uint32_t most = 0;

    for (size_t row = 0; row < rows; row++, in += stride) {
#pragma omp simd reduction(max : most)
        for (size_t i = 0; i < n; i++) {
            uint32_t magnitude = bits_of(fabsf(in[i]));

            most = magnitude > most ? magnitude : most;
        }
    }
    return float_of(most);
}

static void transpose(float *panel, const float *in, size_t stride, size_t count, size_t K)
{
    for (size_t k = 0; k < K; k++) {
        for (size_t j = 0; j < PANEL; j++)
            panel[k * PANEL + j] = j < count ? in[j * stride + k] : 0;
    }
}

static void add(float *out, const float *a, const float *b, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        out[i] = a[i] + b[i];
}

static void gelu_row(float *out, const float *in, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++) {
        float distance = at_most(fabsf(in[i]), TAIL_END);

        out[i] = at_least(in[i], 0) - distance * normal_tail(distance);
    }
}

static void gelu_backward_row(float *out, const float *gradient, const float *in, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++) {
        float distance = at_most(fabsf(in[i]), TAIL_END);
        float density = power_of_two(DENSITY_SLOPE * distance * distance + DENSITY_OFFSET);
        float above_half = 0.5F - normal_tail(distance) + distance * density;

        out[i] = gradient[i] * (0.5F + copysignf(above_half, in[i]));
    }
}

static void normalize(float *out, const float *in, const float *gain, const float *bias,
                      float epsilon, size_t n)
{
    float sum = 0;
    float squares = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < n; i++)
        sum += in[i];

    float mean = sum / (float)n;
#pragma omp simd reduction(+ : squares)
    for (size_t i = 0; i < n; i++)
        squares += (in[i] - mean) * (in[i] - mean);

    float scale = 1 / sqrtf(squares / (float)n + epsilon);
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        out[i] = (in[i] - mean) * scale * gain[i] + bias[i];
}

static float exponentiate(float *row, float scale, size_t n)
{
    float peak = row[0];
    float sum = 0;

#pragma omp simd reduction(max : peak)
    for (size_t i = 0; i < n; i++)
        peak = at_least(peak, row[i]);
    scale *= LOG2_E;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < n; i++) {
        row[i] = power_of_two((row[i] - peak) * scale);
        sum += row[i];
    }
    return sum;
}

static void rotate(float *out, const float *in, const float *shift, const float *gain, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        out[i] = (in[i] - shift[i]) * gain[i];

#pragma GCC unroll 6
    for (size_t half = 1; half < ROTATION; half *= 2) {
        for (float *pair = out; pair < out + n; pair += 2 * half) {
            for (size_t i = 0; i < half; i++) {
                float difference = pair[i] - pair[half + i];

                pair[i] += pair[half + i];
                pair[half + i] = difference;
            }
        }
    }
}

static struct byte_scale quantize(uint8_t *out, const float *in, size_t n)
{
    float low = in[0];
    float high = in[0];

#pragma omp simd reduction(min : low) reduction(max : high)
    for (size_t i = 0; i < n; i++) {
        low = at_most(low, in[i]);
        high = at_least(high, in[i]);
    }

    float step = (high - low) / UINT8_MAX;
    float per_step = step > 0 ? 1 / step : 0;
#pragma omp simd
    for (size_t i = 0; i < n; i++) {
        float level = (in[i] - low) * per_step + 0.5F;

        out[i] = (uint8_t)(level < UINT8_MAX ? level : UINT8_MAX);
    }
    return (struct byte_scale){low, step};
}

static void dequantize(float *out, const float *in, struct byte_scale row,
                       const struct column_scales *columns, size_t n)
{
    const float *steps = columns->steps;
    const float *sums = columns->sums;
    const float *bias = columns->bias;

#pragma omp simd
    for (size_t i = 0; i < n; i++)
        out[i] = in[i] * (row.step * steps[i]) + (row.low * sums[i] + bias[i]);
}

void kernels_use_portable(struct kernels *kernels)
{
    *kernels = (struct kernels){
        .matmul_f32 = matmul_f32,
        /* One slice in use and one arriving fit a 256 KiB cache. */
        .k_slice = 384,
        .matmul_int8 = matmul_int8,
        .pair_up = pair_up,
        .matmul_int16 = matmul_int16,
        .int16_is_faster = true,
        .largest = largest,
        .transpose = transpose,
        .add = add,
        .gelu = gelu_row,
        .gelu_backward = gelu_backward_row,
        .normalize = normalize,
        .exponentiate = exponentiate,
        .rotate = rotate,
        .quantize = quantize,
        .dequantize = dequantize,
    };
}
