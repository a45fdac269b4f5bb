/* Passes in f32 that run one layer at a time, and keep what going backward needs. */
#pragma once

#include "parts.h"

#include "syzencoder/encoder/attribution.h"

/* Short sequences are batched up to this many rows. More would be no faster, and slices longer. */
enum { TAPE_BATCH_ROWS = 512 };

struct tape {
    struct workspace *workspace;
    struct pages kept;
};

/* Turns the workspace's `states` into the layer's output. */
bool tape_forward(struct tape *tape, struct compute_context *ctx, const struct encoder *encoder,
                  size_t layer, struct error *err);

/* Turns `states`, the gradient of the layer's output, into that of its input. */
bool tape_backward(struct tape *tape, struct compute_context *ctx, const struct encoder *encoder,
                   size_t layer, struct error *err);
