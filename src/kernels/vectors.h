/*
 * A vector of LANES floats, and the few operations on it that differ between instruction sets.
 * Files that include this are built once for each: LANES is 16 for AVX-512, 8 for AVX2 with FMA,
 * and otherwise 4, in the compiler's own vectors.
 */
#pragma once

#include "syzencoder/base/floats.h"
#include "syzencoder/base/macros.h"

#include <stdint.h>
#include <string.h>

#ifndef LANES
#define LANES 4
#endif

typedef float floats __attribute__((vector_size(4 * LANES)));
/* As __m256i, whose lanes are 64 bits wide, GCC would keep two copies of every sum. */
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

/*
 * Each instruction set defines:
 *
 *   IN_THIS_SET(name)      the name of this build's entry point
 *   splat(x)               x in every lane
 *   fused(a, b, c)         a * b + c
 *   larger(), smaller()    lane by lane, and the second operand if either is NaN
 *   larger_words()         the same, of bits as unsigned integers
 *   swap(v, distance)      exchanges lanes that are a power of two apart
 *   load_first(), store_first()   fewer than LANES values; other lanes load as `padding`
 *   store_bytes(out, v)    rounds four vectors of values from 0 to 255
 */
#if LANES == 16
#include <immintrin.h>

#define IN_THIS_SET(name) name##_avx512
#define splat             _mm512_set1_ps
#define fused(a, b, c)    ((floats)_mm512_fmadd_ps(a, b, c))
#define larger            _mm512_max_ps
#define smaller           _mm512_min_ps

INLINE words larger_words(words a, words b)
{
    return (words)_mm512_max_epu32((__m512i)a, (__m512i)b);
}

INLINE floats swap(floats v, size_t distance)
{
    if (distance >= 4)
        return distance == 8 ? _mm512_shuffle_f32x4(v, v, 0x4e) : _mm512_shuffle_f32x4(v, v, 0xb1);
    return distance == 2 ? _mm512_shuffle_ps(v, v, 0x4e) : _mm512_shuffle_ps(v, v, 0xb1);
}

INLINE floats load_first(const float *in, size_t count, floats padding)
{
    return _mm512_mask_loadu_ps(padding, (__mmask16)((1U << count) - 1), in);
}

INLINE void store_first(float *out, floats v, size_t count)
{
    _mm512_mask_storeu_ps(out, (__mmask16)((1U << count) - 1), v);
}

INLINE void store_bytes(uint8_t *out, const floats v[4])
{
    /* Packing works within 128 bits, and this puts the values back in order. */
    __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m512i low = _mm512_packs_epi32(_mm512_cvtps_epi32(v[0]), _mm512_cvtps_epi32(v[1]));
    __m512i high = _mm512_packs_epi32(_mm512_cvtps_epi32(v[2]), _mm512_cvtps_epi32(v[3]));

    _mm512_storeu_si512(out, _mm512_permutexvar_epi32(order, _mm512_packus_epi16(low, high)));
}

#elif LANES == 8
#include <immintrin.h>

#define IN_THIS_SET(name) name##_avx2
#define splat             _mm256_set1_ps
#define fused(a, b, c)    ((floats)_mm256_fmadd_ps(a, b, c))
#define larger            _mm256_max_ps
#define smaller           _mm256_min_ps

INLINE words larger_words(words a, words b)
{
    return (words)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

INLINE floats swap(floats v, size_t distance)
{
    if (distance == 4)
        return _mm256_permute2f128_ps(v, v, 1);
    return distance == 2 ? _mm256_shuffle_ps(v, v, 0x4e) : _mm256_shuffle_ps(v, v, 0xb1);
}

INLINE __m256i first_lanes(size_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE floats load_first(const float *in, size_t count, floats padding)
{
    return _mm256_blendv_ps(padding, _mm256_maskload_ps(in, first_lanes(count)),
                            (floats)first_lanes(count));
}

INLINE void store_first(float *out, floats v, size_t count)
{
    _mm256_maskstore_ps(out, first_lanes(count), v);
}

INLINE void store_bytes(uint8_t *out, const floats v[4])
{
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    __m256i low = _mm256_packs_epi32(_mm256_cvtps_epi32(v[0]), _mm256_cvtps_epi32(v[1]));
    __m256i high = _mm256_packs_epi32(_mm256_cvtps_epi32(v[2]), _mm256_cvtps_epi32(v[3]));

    _mm256_storeu_si256((__m256i *)out,
                        _mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), order));
}

#else
#define IN_THIS_SET(name) name##_portable

INLINE floats splat(float x)
{
    return (floats){x, x, x, x};
}

INLINE floats fused(floats a, floats b, floats c)
{
    return a * b + c;
}

INLINE words choose(words mask, words if_set, words otherwise)
{
    return (mask & if_set) | (~mask & otherwise);
}

INLINE floats larger(floats a, floats b)
{
    return (floats)choose((words)(a > b), (words)a, (words)b);
}

INLINE floats smaller(floats a, floats b)
{
    return (floats)choose((words)(a < b), (words)a, (words)b);
}

INLINE words larger_words(words a, words b)
{
    return choose((words)(a > b), a, b);
}

INLINE floats swap(floats v, size_t distance)
{
    return (floats){v[distance], v[1 ^ distance], v[2 ^ distance], v[3 ^ distance]};
}

INLINE floats load_first(const float *in, size_t count, floats padding)
{
    for (size_t i = 0; i < min_size(count, LANES); i++)
        padding[i] = in[i];
    return padding;
}

INLINE void store_first(float *out, floats v, size_t count)
{
    for (size_t i = 0; i < min_size(count, LANES); i++)
        out[i] = v[i];
}

INLINE void store_bytes(uint8_t *out, const floats v[4])
{
    float values[4 * LANES];

    memcpy(values, v, sizeof values);
#pragma omp simd
    for (size_t i = 0; i < COUNT_OF(values); i++)
        out[i] = (uint8_t)(values[i] > 0 ? at_most(values[i], UINT8_MAX) + 0.5F : 0);
}
#endif

/*
 * A polynomial is a longer chain of dependent steps than the processor will overlap by itself. So
 * kernels work on a group of WAYS vectors at once, step by step.
 */
enum { WAYS = 4, GROUP = WAYS * LANES };

/* The swaps that bring every lane to every other. */
enum { STAGES = LANES == 16 ? 4 : LANES == 8 ? 3 : 2 };

#define EACH_WAY(w) _Pragma("GCC unroll 4") for (size_t w = 0; (w) < WAYS; (w)++)

/*
 * Runs the statement for each group of a row of `n` values. It sees where the group starts as `at`,
 * and its size as `count`, which is a constant in all but the last.
 */
#define EACH_GROUP(n, ...)                                                                         \
    do {                                                                                           \
        size_t at = 0;                                                                             \
        for (const size_t count = GROUP; at + count <= (n); at += count) {                         \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        const size_t count = (n) % GROUP;                                                          \
        if (count > 0) {                                                                           \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

/* Vector `way` of a group that has `count` values. */
INLINE floats load_padded(const float *group, size_t way, size_t count, floats padding)
{
    if (count >= (way + 1) * LANES)
        memcpy(&padding, group + way * LANES, sizeof padding);
    else if (count > way * LANES)
        padding = load_first(group + way * LANES, count - way * LANES, padding);
    return padding;
}

INLINE floats load(const float *group, size_t way, size_t count)
{
    return load_padded(group, way, count, splat(0));
}

INLINE void store(float *group, size_t way, size_t count, floats v)
{
    if (count >= (way + 1) * LANES)
        memcpy(group + way * LANES, &v, sizeof v);
    else if (count > way * LANES)
        store_first(group + way * LANES, v, count - way * LANES);
}

/* These leave their result in every lane. */
INLINE floats sum_of(const floats group[WAYS])
{
    floats v = (group[0] + group[1]) + (group[2] + group[3]);

#pragma GCC unroll 4
    for (size_t stage = 0; stage < STAGES; stage++)
        v += swap(v, 1U << stage);
    return v;
}

INLINE floats largest_of(const floats group[WAYS])
{
    floats v = larger(larger(group[0], group[1]), larger(group[2], group[3]));

#pragma GCC unroll 4
    for (size_t stage = 0; stage < STAGES; stage++)
        v = larger(v, swap(v, 1U << stage));
    return v;
}

/* Magnitudes compare as their bits do, and a NaN is the largest. */
INLINE float largest_magnitude(words most)
{
#pragma GCC unroll 4
    for (size_t stage = 0; stage < STAGES; stage++)
        most = larger_words(most, (words)swap((floats)most, 1U << stage));
    return ((floats)most)[0];
}
