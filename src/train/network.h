/*
 * An encoder's parts among the parameters, and the learner that runs them. Level 0 is the
 * embeddings, and level N is the Nth layer. Those from some level up learn.
 */
#pragma once

#include "parameters.h"

#include "syzencoder/encoder/learner.h"

/* A zeroed struct is empty. */
struct network {
    const struct model_config *config;
    struct parameters parameters;
    size_t first_learning;
    struct group **levels; /* NULL for one that is not among the parameters */
    struct trainable_layer *layers;
    struct learner *learner; /* once it is started */
};

struct tensor_group level_tensors(const struct weights *weights, size_t level);

/* Levels from `first_saved` up become parameters, called as in `names`. They start as zeros. */
bool network_init(struct network *network, const struct weights *names, size_t first_saved,
                  size_t first_learning, struct error *err);
void network_release(struct network *network);

/* Reads whichever of its levels `source` has. */
bool network_read(struct network *network, const struct weights *source, struct error *err);

/* Packs the values as they now are. */
bool network_start(struct network *network, struct device *device, struct error *err);

/* Views of a level that is among the parameters. */
struct embedding_weights network_embeddings(const struct network *network, enum plane plane);
struct layer_weights network_layer(const struct network *network, size_t layer, enum plane plane);
