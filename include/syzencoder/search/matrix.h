/* Vectors of unit length, as the rows of a growing matrix. */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

/* A zeroed struct is empty. */
struct matrix {
    float *values; /* [count][width] */
    size_t count, width;
    size_t capacity;
};

/* Adds a copy of unit length. Every row must have the same width. */
bool matrix_add(struct matrix *matrix, const float *vector, size_t width, struct error *err);

static inline float *matrix_row(const struct matrix *matrix, size_t row)
{
    return matrix->values + row * matrix->width;
}

void matrix_release(struct matrix *matrix);
