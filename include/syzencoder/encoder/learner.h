/* The top layers of an encoder, or all of it, with passes that give the weights' gradients. */
#pragma once

#include "syzencoder/encoder/encoder.h"
#include "syzencoder/kernels/dropout.h"
#include "syzencoder/kernels/learning.h"

struct trainable_layer {
    struct layer_weights weights, gradients;
};

/* What these point to is the caller's, and must outlive the learner. */
struct learner_weights {
    struct embedding_weights embeddings, embedding_gradients; /* zeroed if they are frozen */
    const struct trainable_layer *layers;
    size_t layer_count;
};

struct dropouts {
    struct dropout hidden, attention;
};

struct learner {
    struct batch batch; /* the caller fills it, with up to the device's training_tokens */
    float *input;       /* [tokens][hidden]: and this too, if the embeddings are frozen */
    float *states;      /* [tokens][hidden]: the final states, and then their gradient */

    /* Private to encoder/. */
    struct device *device;
    struct learner_weights weights;
    struct dropouts dropouts; /* of the last forward pass */
    struct pages memory;
    float *embedding_sums, *scratch; /* [rows][hidden] */
    struct layer_stack *layers;      /* the device's copy of them, with their activations */
};

/* It computes in f32, whatever the device's precision. */
struct learner *learner_new(struct device *device, const struct learner_weights *weights,
                            struct error *err);
void learner_free(struct learner *learner);

bool learner_forward(struct learner *learner, struct dropouts dropouts, struct error *err);

/* The caller has replaced `states` with their gradient. */
bool learner_backward(struct learner *learner, struct error *err);

/* Once this returns, every backward pass so far has been added to the weights' gradients. */
bool learner_collect_gradients(struct learner *learner, struct error *err);

/* Moves one tensor, on the host's threads. */
void learner_adamw(struct learner *learner, const struct adamw *step);

/* Call it after changing the weights. */
bool learner_reload(struct learner *learner, struct error *err);
