/* A BERT encoder, packed and ready to run. Any number of threads may run one at once. */
#pragma once

#include "syzencoder/encoder/batch.h"
#include "syzencoder/model/model.h"

#include <stdatomic.h>

#define NOT_FINITE_MESSAGE "the model computed a NaN or an infinity: its weights may be damaged"

struct encoder;

/* All the memory that one forward pass writes. Its layout is private to this folder. */
struct workspace;

struct backend_bounds encoder_bounds(const struct model_config *config);

/* `model` must outlive the encoder. */
struct encoder *encoder_new(struct compute_context *ctx, const struct model *model,
                            enum precision precision, struct error *err);

/* An encoder with the parts that `changes` holds, which shares the rest. Both must outlive it. */
struct encoder *encoder_derive(struct compute_context *ctx, const struct encoder *base,
                               const struct weights *changes, struct error *err);

void encoder_free(struct encoder *encoder);

const struct model_config *encoder_config(const struct encoder *encoder);

/* The embeddings of the tokens, [vocabulary][hidden]. */
const float *encoder_words(const struct encoder *encoder);

/* Never the same for two encoders, even after one is freed. */
uint64_t encoder_serial(const struct encoder *encoder);

struct workspace *workspace_new(const struct model_config *config, size_t rows, struct error *err);
void workspace_free(struct workspace *workspace);

/* The batch that the workspace runs, for the caller to fill. */
struct batch *workspace_batch(struct workspace *workspace);

/*
 * Returns the last layer's states, [tokens][hidden], which last until the workspace's next use.
 * Setting `*stop`, which may be NULL, ends the pass within a layer with ERROR_CANCELLED.
 */
const float *encoder_forward(struct compute_context *ctx, const struct encoder *encoder,
                             struct workspace *workspace, const atomic_bool *stop,
                             struct error *err);

/* The same for the states after the embeddings and the first `layers` layers. */
const float *encoder_forward_through(struct compute_context *ctx, const struct encoder *encoder,
                                     size_t layers, struct workspace *workspace,
                                     const atomic_bool *stop, struct error *err);
