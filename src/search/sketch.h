/*
 * A sketch of a unit vector is its coordinates on a few principal axes, and then the length of what
 * those leave out. The product of two sketches is never less than the cosine of their vectors. So
 * a narrow matmul rules out most pairs, and never one that is near.
 */
#pragma once

#include "syzencoder/kernels/backend.h"
#include "syzencoder/search/matrix.h"

/* Fewer pairs cost less than finding the axes. */
#define SKETCH_FEWEST_PAIRS (4096 * 4096 / 2)

/* Set `width` to that of the vectors, and zero the rest. */
struct sketcher {
    size_t width; /* of a sketch */
    float *axes;  /* orthonormal rows; NULL if a vector is to be its own sketch */
};

/* Finds the axes, and the width that finds the pairs at `threshold` or above with least work. */
bool sketcher_fit(struct sketcher *sketcher, struct backend *backend, const struct matrix *vectors,
                  double threshold, struct error *err);

/* Fills sketches[vectors->count][sketcher->width]. */
bool sketcher_apply(const struct sketcher *sketcher, struct backend *backend, float *sketches,
                    const struct matrix *vectors, struct error *err);

void sketcher_release(struct sketcher *sketcher);
