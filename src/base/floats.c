#include "syzencoder/base/floats.h"

#include "syzencoder/base/macros.h"

#include <float.h>
#include <math.h>

bool floats_are_finite(const float *values, size_t count)
{
    int finite = 1;

#pragma omp simd reduction(& : finite)
    for (size_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) <= FLT_MAX;
    return finite;
}

void floats_add(float *sums, const float *values, size_t count)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        sums[i] += values[i];
}

double floats_dot(const float *a, const float *b, size_t count)
{
    double sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

double floats_cosine(const float *a, const float *b, size_t count)
{
    double ab = 0, aa = 0, bb = 0;

#pragma omp simd reduction(+ : ab, aa, bb)
    for (size_t i = 0; i < count; i++) {
        ab += (double)a[i] * b[i];
        aa += (double)a[i] * a[i];
        bb += (double)b[i] * b[i];
    }
    return aa > 0 && bb > 0 ? fmax(-1, fmin(1, ab / sqrt(aa * bb))) : 0;
}

void floats_normalize(float *values, size_t count)
{
    double length = sqrt(floats_dot(values, values, count));

    if (!(length > 0))
        return;
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(values[i] / length);
}

void floats_mean(float *out, const float *rows, size_t count, size_t width)
{
    enum { CHUNK = 1024 };

    for (size_t first = 0; first < width; first += CHUNK) {
        size_t columns = min_size(CHUNK, width - first);
        double sums[CHUNK] = {0};

        for (size_t row = 0; row < count; row++) {
#pragma omp simd
            for (size_t i = 0; i < columns; i++)
                sums[i] += rows[row * width + first + i];
        }
        for (size_t i = 0; i < columns; i++)
            out[first + i] = (float)(sums[i] / (double)count);
    }
}
