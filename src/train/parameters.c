#include "parameters.h"

#include "syzencoder/base/random.h"

#include <stdlib.h>
#include <string.h>

static const double initial_deviation = 0.02;

struct tensor_group parameters_layout(const struct weights *weights, size_t index)
{
    return index == 0 ? embeddings_tensors(weights) : layer_tensors(weights, index - 1);
}

static bool group_init(struct parameter_group *group, struct tensor_group layout, bool trainable,
                       struct error *err)
{
    if (!pages_map(&group->memory, layout.floats, (trainable ? 5 : 1) * sizeof(float), err))
        return false;
    group->layout = layout;
    group->values = group->best = group->memory.start;
    if (trainable) {
        group->first_moments = group->values + layout.floats;
        group->second_moments = group->first_moments + layout.floats;
        group->best = group->second_moments + layout.floats;
        group->gradients = group->best + layout.floats;
    }
    return true;
}

bool parameters_init(struct parameters *parameters, const struct weights *names, size_t first_saved,
                     size_t first_trainable, const struct tensor_group *head, struct error *err)
{
    size_t layers = names->config->layers;

    parameters->config = names->config;
    parameters->first_trainable = first_trainable;
    parameters->groups = memory_new(layers + 2, sizeof *parameters->groups, err);
    parameters->layers = memory_new(layers, sizeof *parameters->layers, err);
    if (!parameters->groups || !parameters->layers)
        return false;
    parameters->count = layers + 2;
    for (size_t i = first_saved; i <= layers; i++) {
        if (!group_init(&parameters->groups[i], parameters_layout(names, i), i >= first_trainable,
                        err))
            return false;
    }
    return group_init(&parameters->groups[layers + 1], *head, true, err);
}

void parameters_release(struct parameters *parameters)
{
    for (size_t i = 0; i < parameters->count; i++)
        pages_unmap(&parameters->groups[i].memory);
    free(parameters->groups);
    free(parameters->layers);
    *parameters = (struct parameters){0};
}

bool parameters_read(struct parameters *parameters, const struct weights *source, struct error *err)
{
    for (size_t i = 0; i <= parameters->config->layers; i++) {
        struct tensor_group stored = parameters_layout(source, i);
        float *values = parameters->groups[i].values;

        if (values && tensor_group_count_in(&stored, source->file) > 0 &&
            !tensor_group_read(&stored, source->file, values, err))
            return false;
    }
    return true;
}

void parameters_draw_group(const struct parameter_group *group, uint64_t seed)
{
    struct random random = {seed};

    for (size_t i = 0; i < group->layout.count; i++) {
        const struct group_tensor *tensor = &group->layout.tensors[i];
        float *values = group->values + tensor->offset;
        bool is_matrix = tensor->shape.rank == 2, is_gain = strstr(tensor->name, ".weight");

        for (size_t k = 0; k < shape_size(tensor->shape); k++)
            values[k] = (float)(is_matrix ? initial_deviation * random_normal(&random) : is_gain);
    }
}

struct learner *parameters_new_learner(struct parameters *parameters, struct device *device,
                                       struct error *err)
{
    struct learner_weights weights = {.layers = parameters->layers};

    for (size_t i = parameters->first_trainable; i <= parameters->config->layers; i++) {
        const struct parameter_group *group = &parameters->groups[i];

        if (i == 0) {
            weights.embeddings = embeddings_at(&group->layout, group->values);
            weights.embedding_gradients = embeddings_at(&group->layout, group->gradients);
        } else {
            parameters->layers[weights.layer_count++] =
                (struct trainable_layer){layer_at(&group->layout, group->values),
                                         layer_at(&group->layout, group->gradients)};
        }
    }
    return learner_new(device, &weights, err);
}
