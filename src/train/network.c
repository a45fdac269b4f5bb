#include "network.h"

#include <stdlib.h>

struct tensor_group level_tensors(const struct weights *weights, size_t level)
{
    return level == 0 ? embeddings_tensors(weights) : layer_tensors(weights, level - 1);
}

bool network_init(struct network *network, const struct weights *names, size_t first_saved,
                  size_t first_learning, struct error *err)
{
    size_t layers = names->config->layers;

    network->config = names->config;
    network->first_learning = first_learning;
    network->levels = memory_new(layers + 1, sizeof(struct group *), err);
    network->layers = memory_new(layers, sizeof *network->layers, err);
    if (!network->levels || !network->layers)
        return false;
    for (size_t level = first_saved; level <= layers; level++) {
        network->levels[level] = parameters_add(&network->parameters, level_tensors(names, level),
                                                level >= first_learning, err);
        if (!network->levels[level])
            return false;
    }
    return true;
}

void network_release(struct network *network)
{
    learner_free(network->learner);
    parameters_release(&network->parameters);
    free(network->levels);
    free(network->layers);
    *network = (struct network){0};
}

bool network_read(struct network *network, const struct weights *source, struct error *err)
{
    for (size_t level = 0; level <= network->config->layers; level++) {
        const struct group *group = network->levels[level];
        struct tensor_group part = level_tensors(source, level);

        if (group && tensor_group_count_in(&part, source->file) > 0 &&
            !tensor_group_read(&part, source->file, group_plane(group, PLANE_VALUES), err))
            return false;
    }
    return true;
}

struct embedding_weights network_embeddings(const struct network *network, enum plane plane)
{
    return embeddings_at(&network->levels[0]->part, group_plane(network->levels[0], plane));
}

struct layer_weights network_layer(const struct network *network, size_t layer, enum plane plane)
{
    const struct group *group = network->levels[layer + 1];

    return layer_at(&group->part, group_plane(group, plane));
}

bool network_start(struct network *network, struct device *device, struct error *err)
{
    struct learner_weights parts = {.layers = network->layers};

    if (network->first_learning == 0) {
        parts.embeddings = network_embeddings(network, PLANE_VALUES);
        parts.embedding_gradients = network_embeddings(network, PLANE_GRADIENTS);
    }
    for (size_t layer = max_size(network->first_learning, 1) - 1; layer < network->config->layers;
         layer++) {
        network->layers[parts.layer_count++] =
            (struct trainable_layer){network_layer(network, layer, PLANE_VALUES),
                                     network_layer(network, layer, PLANE_GRADIENTS)};
    }
    network->learner = learner_new(device, &parts, err);
    return network->learner != NULL;
}
