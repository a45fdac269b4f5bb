/* Dropout with a mask that is a hash of a seed and an index, so that it need not be stored. */
#pragma once

#include "syzencoder/base/random.h"
#include "syzencoder/kernels/backend.h"

/* A zeroed struct drops nothing. */
struct dropout {
    float rate;
    uint64_t seed;
};

/* The same rate, with a mask of its own for each `branch`. */
static inline struct dropout dropout_branch(struct dropout dropout, uint64_t branch)
{
    return (struct dropout){dropout.rate, random_branch(dropout.seed, branch)};
}

/* On in[rows][width], or on its gradient for the backward pass. `out` may be `in`. */
void dropout_apply(struct compute_context *ctx, struct dropout dropout, float *out, const float *in,
                   size_t rows, size_t width);
