#include "syzencoder/search/matrix.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

bool matrix_add(struct matrix *matrix, const float *vector, size_t width, struct error *err)
{
    float *values = memory_grow(matrix->values, &matrix->capacity, matrix->count + 1,
                                width * sizeof *vector, err);

    if (!values)
        return false;
    matrix->values = values;
    matrix->width = width;
    floats_normalize(memcpy(matrix_row(matrix, matrix->count++), vector, width * sizeof *vector),
                     width);
    return true;
}

void matrix_release(struct matrix *matrix)
{
    free(matrix->values);
    *matrix = (struct matrix){0};
}
