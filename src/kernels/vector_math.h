/* Exponentials and GELU on a group of vectors. If `rough`, they use the shorter fits. */
#pragma once

#include "polynomials.h"
#include "vectors.h"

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

/* A row's int8 sums as real values: see struct tile_finish. */
INLINE floats dequantize(floats sums, float low, float step, floats column_steps,
                         floats column_sums, floats bias)
{
    return fused(sums * step, column_steps, fused(splat(low), column_sums, bias));
}
