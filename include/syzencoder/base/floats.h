/* A float's bits, and small sums over vectors in double precision. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

union float_bits {
    float real;
    uint32_t bits;
};

static inline uint32_t bits_of(float real)
{
    return (union float_bits){.real = real}.bits;
}

static inline float float_of(uint32_t bits)
{
    return (union float_bits){.bits = bits}.real;
}

/* Unlike fmaxf() and fminf(), these are one instruction, and keep a NaN in `x`. */
static inline float at_least(float x, float bound)
{
    return x < bound ? bound : x;
}

static inline float at_most(float x, float bound)
{
    return x > bound ? bound : x;
}

static inline double sigmoid(double logit)
{
    return 1 / (1 + exp(-logit));
}

bool floats_are_finite(const float *values, size_t count);

void floats_add(float *sums, const float *values, size_t count);

double floats_dot(const float *a, const float *b, size_t count);

/* Exactly 1 for equal vectors, and 0 if either is zero. */
double floats_cosine(const float *a, const float *b, size_t count);

/* Scales to unit length. A zero vector stays as it is. */
void floats_normalize(float *values, size_t count);

/* out[width] = the mean of `count` consecutive rows. */
void floats_mean(float *out, const float *rows, size_t count, size_t width);
