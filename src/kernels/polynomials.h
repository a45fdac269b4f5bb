/* Minimax fits that every kernel set shares. Coefficients run from the highest power down. */
#pragma once

#define LOG2_E 1.44269504F

/* 2^x on [-0.5, 0.5], to a relative 8e-8. */
static const float exp2_fit[] = {
    0.00132764872F, 0.00967554669F, 0.0555071328F, 0.240221196F, 0.693146967F, 1.00000007F,
};

/* The same to 8e-5, for results that are rounded to 16 bits or fewer. */
static const float rough_exp2_fit[] = {0.0551718231F, 0.242611508F, 0.693260996F, 0.999928051F};

/* Exponents are clamped to this: 2^x then adds nothing to a sum, and is never subnormal. */
#define EXP2_FLOOR (-60.0F)

/* Adding this rounds a small float to an integer, and leaves that integer in the low bits. */
#define ROUNDING_BIAS 0x1.8p23F

/*
 * log2 of the normal distribution's tail Q(a) on [0, TAIL_END], weighted so that both Q(a) and
 * a Q(a) are within 7e-8. Then GELU(x) = max(x, 0) - |x| Q(|x|), with no division and no
 * cancellation.
 */
static const float log2_tail_fit[] = {
    6.11935706e-06F, -3.24802739e-05F, -0.000494699853F, 0.0075082579F,
    -0.0527846608F,  -0.459120312F,    -1.15111496F,     -0.999999822F,
};

#define TAIL_END 6.0F

/* For such results too: the eighth root of Q(a), which gives a Q(a) to 2e-6 with no exponential. */
static const float tail_root_fit[] = {
    -0.000190848018F, 0.00193893966F, -0.00110631915F, -0.031723737F, -0.091489968F, 0.917003297F,
};

#define ROUGH_TAIL_END 5.5F

/* The normal density is 2^(DENSITY_SLOPE x² + DENSITY_OFFSET). */
#define DENSITY_SLOPE  (-0.5F * LOG2_E)
#define DENSITY_OFFSET (-1.32574806F)
