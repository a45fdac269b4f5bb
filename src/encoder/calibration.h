/*
 * Quantising needs to know what each linear's input looks like. So a few built-in programs go
 * through the encoder as it loads, one layer at a time, and the user has nothing to prepare.
 */
#pragma once

#include "parts.h"

struct calibration;

/* Starts the programs at the encoder's embeddings. */
struct calibration *calibration_new(struct compute_context *ctx, const struct encoder *encoder,
                                    struct error *err);
void calibration_free(struct calibration *calibration);

/* Both of these move the programs on by one layer. */
bool calibration_pass(struct calibration *calibration, struct compute_context *ctx,
                      const struct layer *layer, struct error *err);
struct layer *calibration_quantize(struct calibration *calibration, struct compute_context *ctx,
                                   const struct layer_weights *plain, struct error *err);
