/* Small sums over vectors, in double precision. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool floats_are_finite(const float *values, size_t count);

double floats_dot(const float *a, const float *b, size_t count);

/* Scales to unit length. A zero vector stays as it is. */
void floats_normalize(float *values, size_t count);

/* out[width] = the mean of `count` consecutive rows. */
void floats_mean(float *out, const float *rows, size_t count, size_t width);
