/* AdamW with clipping, on a cosine schedule after a linear warm-up: all as in PyTorch. */
#pragma once

#include "parameters.h"

#include "syzencoder/encoder/learner.h"
#include "syzencoder/train/train.h"

#define DIVERGED_MESSAGE                                                                           \
    "training diverged at step %zu: try a lower --learning-rate, with --overwrite"

/* `step` counts from 0, here and below. */
double optimizer_rate(const struct recipe *recipe, size_t step);

/* Moves the weights by their gradients, and zeroes those. Gradients that are not finite fail it. */
bool optimizer_step(struct parameters *parameters, struct learner *learner,
                    const struct recipe *recipe, size_t step, struct error *err);
