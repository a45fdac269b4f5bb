#include "kernels.h"

#include "syzencoder/base/macros.h"

#include <string.h>

enum kernel_set kernels_detect(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        return __builtin_cpu_supports("avx512vnni") ? KERNELS_VNNI : KERNELS_AVX512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return KERNELS_AVX2;
#endif
    return KERNELS_PORTABLE;
}

bool kernels_have_bf16(enum kernel_set set)
{
#ifdef __x86_64__
    return set <= KERNELS_VNNI && __builtin_cpu_supports("avx512bf16");
#else
    (void)set;
    return false;
#endif
}

void kernels_init(struct kernels *kernels, enum kernel_set set)
{
    kernels_use_portable_matmul(kernels);
    kernels_use_loops_portable(kernels);
    kernels_use_rows_portable(kernels);
#ifdef __x86_64__
    if (set <= KERNELS_AVX2) {
        kernels_use_avx2_matmul(kernels);
        kernels_use_loops_avx2(kernels);
        kernels_use_rows_avx2(kernels);
    }
    if (set <= KERNELS_AVX512) {
        kernels_use_avx512_matmul(kernels);
        kernels_use_loops_avx512(kernels);
        kernels_use_rows_avx512(kernels);
    }
    if (set <= KERNELS_VNNI)
        kernels_use_vnni_matmul(kernels);
#else
    (void)set;
#endif
}

void panels_from_rows(const struct kernels *kernels, float *panels, const float *in, size_t stride,
                      size_t N, size_t K)
{
    for (size_t first = 0; first < N; first += PANEL) {
        kernels->transpose(panels + first * K, in + first * stride, stride,
                           min_size(PANEL, N - first), K);
    }
}

void panels_from_columns(float *panels, const float *in, size_t stride, size_t N, size_t K)
{
    size_t whole = N / PANEL * PANEL;

    for (size_t k = 0; k < K; k++, in += stride, panels += PANEL) {
        for (size_t first = 0; first < whole; first += PANEL)
            memcpy(panels + first * K, in + first, PANEL * sizeof *in);
        if (whole < N) {
            memset(panels + whole * K, 0, PANEL * sizeof *in);
            memcpy(panels + whole * K, in + whole, (N - whole) * sizeof *in);
        }
    }
}
