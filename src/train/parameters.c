/* The weights that a trainer trains or saves, with their gradients and moments. */
#include "trainer.h"

#include "syzencoder/base/random.h"

#include <math.h>
#include <string.h>

static const double initial_deviation = 0.02;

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

bool parameters_init(struct trainer *trainer, const struct weights *names, size_t first_saved,
                     struct tensor_group head, struct error *err)
{
    const struct model_config *config = names->config;
    float hidden = (float)config->hidden_dropout, attention = (float)config->attention_dropout;
    struct random random = {trainer->hyperparameters.seed};

    if (!trainer->hyperparameters.no_dropout &&
        !(fminf(hidden, attention) >= 0 && fmaxf(hidden, attention) < 1))
        return error_set(err, ERROR_INVALID,
                         "the config's rates of dropout must be numbers, at least 0 and below 1");
    trainer->groups = memory_new(config->layers + 2, sizeof *trainer->groups, err);
    if (!trainer->groups)
        return false;
    trainer->head = &trainer->groups[config->layers + 1];
    for (size_t i = first_saved; i <= config->layers; i++) {
        if (!group_init(&trainer->groups[i], tensors_at_index(names, i),
                        i >= trainer->first_trainable, err))
            return false;
        if (!trainer->model)
            parameters_draw(&trainer->groups[i], random_next(&random));
    }
    return group_init(trainer->head, head, true, err) &&
           (!trainer->model || parameters_read(trainer, &trainer->model->weights, err));
}

bool parameters_read(struct trainer *trainer, const struct weights *source, struct error *err)
{
    for (size_t i = 0; i <= trainer->device->config->layers; i++) {
        struct tensor_group stored = tensors_at_index(source, i);
        float *values = trainer->groups[i].values;

        if (values && tensor_group_count_in(&stored, source->file) > 0 &&
            !tensor_group_read(&stored, source->file, values, err))
            return false;
    }
    return true;
}

void parameters_draw(const struct parameter_group *group, uint64_t seed)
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

bool parameters_make_learner(struct trainer *trainer, struct error *err)
{
    trainer->layers = memory_new(trainer->device->config->layers, sizeof *trainer->layers, err);
    if (!trainer->layers)
        return false;

    struct learner_weights weights = {.layers = trainer->layers};
    for (size_t i = trainer->first_trainable; i <= trainer->device->config->layers; i++) {
        const struct parameter_group *group = &trainer->groups[i];

        if (i == 0) {
            weights.embeddings = embeddings_at(&group->layout, group->values);
            weights.embedding_gradients = embeddings_at(&group->layout, group->gradients);
        } else {
            trainer->layers[weights.layer_count++] =
                (struct trainable_layer){layer_at(&group->layout, group->values),
                                         layer_at(&group->layout, group->gradients)};
        }
    }
    trainer->learner = learner_new(trainer->device, &weights, err);
    return trainer->learner != NULL;
}
