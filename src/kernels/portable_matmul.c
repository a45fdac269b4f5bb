/* Matmuls in plain C without branches in its loops, so that a compiler can vectorise it anywhere.
 */
#include "kernels.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/macros.h"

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

static void transpose(float *panel, const float *in, size_t stride, size_t count, size_t K)
{
    for (size_t k = 0; k < K; k++) {
        for (size_t j = 0; j < PANEL; j++)
            panel[k * PANEL + j] = j < count ? in[j * stride + k] : 0;
    }
}

void kernels_use_portable_matmul(struct kernels *kernels)
{
    *kernels = (struct kernels){
        .matmul_f32 = matmul_f32,
        /* One slice in use and one arriving fit a 256 KiB cache. */
        .k_slice = 384,
        .matmul_int8 = matmul_int8,
        .matmul_int16 = matmul_int16,
        .int16_is_faster = true,
        .transpose = transpose,
    };
}
