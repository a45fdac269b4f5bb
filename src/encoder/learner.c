/*
 * A training pass. The device runs the layers. Embeddings that learn stay on the CPU, because a
 * pass touches only a few rows of their large tables.
 */
#include "cpu/layer.h"

#include <stdlib.h>

struct learner *learner_new(struct device *device, const struct learner_weights *weights,
                            struct error *err)
{
    size_t floats = device->training_tokens * device->config->hidden;
    struct learner *learner = memory_new(1, sizeof *learner, err);

    if (!learner)
        return NULL;
    learner->device = device;
    learner->weights = *weights;
    if (batch_init(&learner->batch, device->training_tokens, ROW_MULTIPLE, err) &&
        pages_map(&learner->memory, 4 * floats, sizeof(float), err)) {
        learner->states = learner->memory.start;
        learner->input = learner->states + (weights->layer_count > 0 ? floats : 0);
        learner->embedding_sums = learner->states + 2 * floats;
        learner->scratch = learner->states + 3 * floats;
        if (weights->layer_count == 0 || (learner->layers = device->ops->stack_new(learner, err)))
            return learner;
    }
    learner_free(learner);
    return NULL;
}

void learner_free(struct learner *learner)
{
    if (!learner)
        return;
    if (learner->layers)
        learner->device->ops->stack_free(learner->layers);
    pages_unmap(&learner->memory);
    batch_release(&learner->batch);
    free(learner);
}

static struct embeddings_args embeddings_of(const struct learner *learner)
{
    return (struct embeddings_args){learner->device->config, &learner->weights.embeddings,
                                    &learner->batch, learner->embedding_sums,
                                    dropout_branch(learner->dropouts.hidden, 0)};
}

bool learner_forward(struct learner *learner, struct dropouts dropouts, struct error *err)
{
    learner->dropouts = dropouts;
    if (learner_trains_embeddings(learner)) {
        struct compute_context *ctx = compute_acquire(learner->device->cpu);

        embeddings_forward(ctx, embeddings_of(learner), learner->input);
        compute_release(ctx);
    }
    return !learner->layers || learner->device->ops->stack_forward(learner->layers, err);
}

bool learner_backward(struct learner *learner, struct error *err)
{
    if (learner->layers && !learner->device->ops->stack_backward(learner->layers, err))
        return false;
    if (learner_trains_embeddings(learner)) {
        struct compute_context *ctx = compute_acquire(learner->device->cpu);

        embeddings_backward(ctx, embeddings_of(learner), &learner->weights.embedding_gradients,
                            learner->states, learner->scratch);
        compute_release(ctx);
    }
    return true;
}

bool learner_collect_gradients(struct learner *learner, struct error *err)
{
    const struct device_ops *ops = learner->device->ops;

    return !learner->layers || !ops->stack_collect || ops->stack_collect(learner->layers, err);
}

void learner_adamw(struct learner *learner, const struct adamw *step)
{
    struct compute_context *ctx = compute_acquire(learner->device->cpu);

    adamw_update(ctx, step);
    compute_release(ctx);
}

bool learner_reload(struct learner *learner, struct error *err)
{
    return !learner->layers || learner->device->ops->stack_reload(learner->layers, err);
}
