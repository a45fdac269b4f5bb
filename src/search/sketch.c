#include "sketch.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/random.h"
#include "syzencoder/kernels/gemm.h"
#include "syzencoder/kernels/scan.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIT_SAMPLES = 2048,
    TRIAL_SAMPLES = 768,
    ITERATIONS = 6,
    WIDTH_STEP = 8,
    WIDEST = 128,
    /* A term of a cosine that is fetched and summed alone, against one in a matmul. */
    RESCORING_COST = 100,
};

/* out[left's rows][count] = left × right[count][left's width]ᵀ */
static bool multiply_rows(struct backend *backend, float *out, const struct matrix *left,
                          const float *right, size_t count, struct error *err)
{
    struct gemm product = {
        .out = out,
        .left.values = left->values,
        .right = {right, .transposed = true},
        .M = left->count,
        .N = count,
        .K = left->width,
    };

    return gemm_on(backend, &product, err);
}

/* Rows from all over the matrix. Two samples that start at 0 and 1 have none in common. */
static bool take_sample(struct matrix *sample, const struct matrix *vectors, size_t first,
                        size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        size_t row = i * (vectors->count / 2) / count * 2 + first;

        if (!matrix_add(sample, matrix_row(vectors, row), vectors->width, err))
            return false;
    }
    return true;
}

/* Gram-Schmidt, twice over for accuracy. An axis that adds nothing becomes zero, which is safe. */
static void orthonormalize(float *axes, size_t count, size_t width)
{
    for (float *axis = axes; axis < axes + count * width; axis += width) {
        for (int pass = 0; pass < 2; pass++) {
            floats_normalize(axis, width);
            for (const float *earlier = axes; earlier < axis; earlier += width) {
                float shared = (float)floats_dot(axis, earlier, width);

#pragma omp simd
                for (size_t i = 0; i < width; i++)
                    axis[i] -= shared * earlier[i];
            }
        }
        if (!(floats_dot(axis, axis, width) > 0.5))
            memset(axis, 0, width * sizeof *axis);
        floats_normalize(axis, width);
    }
}

/* Subspace iteration. Rough axes only rule out fewer pairs. */
static bool find_axes(struct backend *backend, float *axes, size_t count,
                      const struct matrix *sample, struct error *err)
{
    float *coordinates = memory_new(sample->count * count, sizeof(float), err);
    struct gemm back = {
        .out = axes,
        .left = {coordinates, .transposed = true},
        .right.values = sample->values,
        .M = count,
        .N = sample->width,
        .K = sample->count,
    };
    struct random random = {0};
    bool ok = coordinates != NULL;

    for (size_t i = 0; i < count * sample->width; i++)
        axes[i] = random_next(&random) & 1 ? 1 : -1;
    for (int i = 0; ok && i < ITERATIONS; i++) {
        ok = multiply_rows(backend, coordinates, sample, axes, count, err) &&
             gemm_on(backend, &back, err);
        orthonormalize(axes, count, sample->width);
    }
    free(coordinates);
    return ok;
}

/* The share of the sample's pairs that sketches let through, though they are not near. */
static bool try_sketcher(const struct sketcher *sketcher, struct backend *backend,
                         const struct matrix *sample, const float *cosines, double threshold,
                         double *share, struct error *err)
{
    size_t count = sample->count, passed = 0;
    struct matrix sketches = {memory_new(count * sketcher->width, sizeof(float), err),
                              .count = count, .width = sketcher->width};
    float *bounds = memory_new(count * count, sizeof *bounds, err);
    bool ok = sketches.values && bounds &&
              sketcher_apply(sketcher, backend, sketches.values, sample, err) &&
              multiply_rows(backend, bounds, &sketches, sketches.values, count, err);

    for (size_t i = 0; ok && i < count * count; i++)
        passed += bounds[i] >= threshold && cosines[i] < threshold && i % (count + 1) != 0;
    *share = (double)passed / (double)(count * count);
    matrix_release(&sketches);
    free(bounds);
    return ok;
}

static bool choose_width(struct sketcher *sketcher, struct backend *backend, size_t widest,
                         const struct matrix *sample, double threshold, struct error *err)
{
    float *cosines = memory_new(sample->count * sample->count, sizeof *cosines, err);
    bool ok =
        cosines && multiply_rows(backend, cosines, sample, sample->values, sample->count, err);
    double least_cost = (double)sample->width, share;

    for (size_t width = WIDTH_STEP; ok && width <= widest && (double)width < least_cost;
         width += WIDTH_STEP) {
        ok = try_sketcher(&(struct sketcher){width, sketcher->axes}, backend, sample, cosines,
                          threshold, &share, err);

        double cost = (double)width + share * RESCORING_COST * (double)sample->width;
        if (cost < least_cost) {
            least_cost = cost;
            sketcher->width = width;
        }
    }
    free(cosines);
    return ok;
}

bool sketcher_fit(struct sketcher *sketcher, struct backend *backend, const struct matrix *vectors,
                  double threshold, struct error *err)
{
    size_t widest = min_size(WIDEST, vectors->width * 3 / 4);
    struct matrix fit = {0}, trial = {0};

    if (widest < WIDTH_STEP)
        return true;
    sketcher->axes = memory_new(widest * vectors->width, sizeof(float), err);

    bool ok = sketcher->axes && take_sample(&fit, vectors, 0, FIT_SAMPLES, err) &&
              take_sample(&trial, vectors, 1, TRIAL_SAMPLES, err) &&
              find_axes(backend, sketcher->axes, widest, &fit, err) &&
              choose_width(sketcher, backend, widest, &trial, threshold, err);
    if (sketcher->width == vectors->width) {
        free(sketcher->axes);
        sketcher->axes = NULL;
    }
    log_debug("pairs are screened by %zu numbers of %zu", sketcher->width, vectors->width);
    matrix_release(&fit);
    matrix_release(&trial);
    return ok;
}

bool sketcher_apply(const struct sketcher *sketcher, struct backend *backend, float *sketches,
                    const struct matrix *vectors, struct error *err)
{
    size_t width = sketcher->width;
    /* Adding this to every squared remainder raises every product by more than rounding lowers it.
     */
    double margin = 6 * sqrt((double)width) * scan_rounding(vectors->width);

    if (!sketcher->axes) {
        memcpy(sketches, vectors->values, vectors->count * width * sizeof *sketches);
        return true;
    }
    if (!multiply_rows(backend, sketches, vectors, sketcher->axes, width, err))
        return false;
    for (float *sketch = sketches; sketch < sketches + vectors->count * width; sketch += width)
        sketch[width - 1] =
            (float)sqrt(fmax(0, 1 - floats_dot(sketch, sketch, width - 1)) + margin);
    return true;
}

void sketcher_release(struct sketcher *sketcher)
{
    free(sketcher->axes);
    *sketcher = (struct sketcher){0};
}
