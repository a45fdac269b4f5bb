/* The top of an encoder, or all of it, with passes that also give the gradients of its weights. */
#pragma once

#include "syzencoder/encoder/batch.h"
#include "syzencoder/model/weights.h"

struct learning_layer {
    struct layer_weights weights, gradients;
};

/* What these point to is the caller's, and must outlive the learner. */
struct learner_parts {
    const struct model_config *config;
    struct embedding_weights embeddings, embedding_gradients; /* zeroed unless they learn */
    const struct learning_layer *layers;
    size_t layer_count;
};

struct dropouts {
    struct dropout hidden, attention;
};

struct learner;

struct learner *learner_new(struct compute_context *ctx, const struct learner_parts *parts,
                            size_t rows, struct error *err);
void learner_free(struct learner *learner);

/* Call it after changing the weights. */
bool learner_refresh(struct learner *learner, struct compute_context *ctx, struct error *err);

/* The caller fills the batch and, unless the embeddings learn, the input: [tokens][hidden]. */
struct batch *learner_batch(struct learner *learner);
float *learner_input(struct learner *learner);

/* Returns the final states, [tokens][hidden]. */
float *learner_forward(struct learner *learner, struct compute_context *ctx,
                       struct dropouts dropouts, struct error *err);

/* The caller has replaced the final states with their gradient. Adds to the weights' gradients. */
bool learner_backward(struct learner *learner, struct compute_context *ctx, struct error *err);
