/* The weights that a trainer trains or saves, with their gradients and the optimiser's state. */
#pragma once

#include "syzencoder/encoder/learner.h"

/* The embeddings, a layer or a head. Each array is [layout.floats]. */
struct parameter_group {
    struct tensor_group layout;
    float *values, *gradients; /* a frozen group has only values, which are its best too */
    float *first_moments, *second_moments;
    float *best; /* the values at the best validation */
    struct pages memory;
};

/* A zeroed struct is empty. */
struct parameters {
    const struct model_config *config;
    struct parameter_group *groups; /* [count]: by layer index, then the head; empty if not saved */
    size_t count;
    size_t first_trainable;
    struct trainable_layer *layers; /* the learner's view of them */
};

/* The tensors at a layer index. */
struct tensor_group parameters_layout(const struct weights *weights, size_t index);

/* Zeros for `head` and the layer indices from `first_saved` up, called as in `names`. */
bool parameters_init(struct parameters *parameters, const struct weights *names, size_t first_saved,
                     size_t first_trainable, const struct tensor_group *head, struct error *err);
void parameters_release(struct parameters *parameters);

static inline const struct parameter_group *parameters_head(const struct parameters *parameters)
{
    return &parameters->groups[parameters->count - 1];
}

/* Reads whichever of its embeddings and layers `source` has. */
bool parameters_read(struct parameters *parameters, const struct weights *source,
                     struct error *err);

/* A learner of the trainable embeddings and layers. */
struct learner *parameters_new_learner(struct parameters *parameters, struct device *device,
                                       struct error *err);

/* BERT's initial weights: small random matrices, norms that change nothing, and no biases. */
void parameters_draw_group(const struct parameter_group *group, uint64_t seed);
