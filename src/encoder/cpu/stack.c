/* A learner's layers, each packed for both directions, with every activation kept. */
#include "cpu.h"

#include <stdlib.h>

struct layer_stack {
    struct learner *learner;
    struct pages memory;
    struct gradients gradients;
    struct stacked_layer {
        struct layer *forward, *backward;
        struct activations kept;
    } layers[];
};

static float *take(float **next, size_t rows, size_t width)
{
    float *matrix = *next;

    *next += rows * width;
    return matrix;
}

static bool allocate_activations(struct layer_stack *stack, struct error *err)
{
    struct learner *learner = stack->learner;
    const struct model_config *config = learner->device->config;
    size_t rows = learner->batch.capacity, hidden = config->hidden;
    size_t count = learner->weights.layer_count;
    size_t row = hidden + layer_width(config) + count * (8 * hidden + 2 * config->intermediate);

    if (!pages_map(&stack->memory, rows, row * sizeof(float), err))
        return false;

    float *next = stack->memory.start;
    stack->gradients = (struct gradients){.states = learner->states, .scratch = learner->scratch};
    stack->gradients.attention = take(&next, rows, hidden);
    stack->gradients.wide = take(&next, rows, layer_width(config));
    for (size_t i = 0; i < count; i++) {
        struct activations *a = &stack->layers[i].kept;

        a->batch = &learner->batch;
        a->input = i == 0 ? learner->input : stack->layers[i - 1].kept.output;
        a->qkv = take(&next, rows, 3 * hidden);
        a->attention = take(&next, rows, hidden);
        a->attention_sum = take(&next, rows, hidden);
        a->ffn_input = take(&next, rows, hidden);
        a->before_gelu = take(&next, rows, config->intermediate);
        a->after_gelu = take(&next, rows, config->intermediate);
        a->ffn_sum = take(&next, rows, hidden);
        a->output = i + 1 < count ? take(&next, rows, hidden) : learner->states;
    }
    return true;
}

struct layer_stack *cpu_stack_new(struct learner *learner, struct error *err)
{
    const struct model_config *config = learner->device->config;
    size_t count = learner->weights.layer_count;
    struct layer_stack *stack = memory_new(1, sizeof *stack + count * sizeof *stack->layers, err);

    if (!stack)
        return NULL;
    stack->learner = learner;

    struct compute_context *ctx = compute_acquire(learner->device->cpu);
    bool ok = allocate_activations(stack, err);

    for (size_t i = 0; ok && i < count; i++) {
        const struct layer_weights *plain = &learner->weights.layers[i].weights;
        struct stacked_layer *layer = &stack->layers[i];

        layer->forward = layer_new(ctx, config, plain, PACKED_F32, NULL, err);
        layer->backward = layer_new(ctx, config, plain, PACKED_BACKWARD, NULL, err);
        ok = layer->forward && layer->backward;
    }
    compute_release(ctx);
    if (ok)
        return stack;
    cpu_stack_free(stack);
    return NULL;
}

void cpu_stack_free(struct layer_stack *stack)
{
    for (size_t i = 0; i < stack->learner->weights.layer_count; i++) {
        layer_free(stack->layers[i].forward);
        layer_free(stack->layers[i].backward);
    }
    pages_unmap(&stack->memory);
    free(stack);
}

bool cpu_stack_reload(struct layer_stack *stack, struct error *err)
{
    const struct learner_weights *weights = &stack->learner->weights;
    struct compute_context *ctx = compute_acquire(stack->learner->device->cpu);
    bool ok = true;

    for (size_t i = 0; ok && i < weights->layer_count; i++) {
        ok = layer_repack(ctx, stack->layers[i].forward, &weights->layers[i].weights, err) &&
             layer_repack(ctx, stack->layers[i].backward, &weights->layers[i].weights, err);
    }
    compute_release(ctx);
    return ok;
}

bool cpu_stack_forward(struct layer_stack *stack, struct error *err)
{
    const struct learner *learner = stack->learner;
    struct compute_context *ctx = compute_acquire(learner->device->cpu);
    bool ok = true;

    clear_padding(learner->input, learner->device->config->hidden, &learner->batch);
    for (size_t i = 0; ok && i < learner->weights.layer_count; i++) {
        stack->layers[i].kept.dropouts = learner_dropouts(learner, i);
        ok = layer_forward(ctx, stack->layers[i].forward, NULL, &stack->layers[i].kept, err);
    }
    compute_release(ctx);
    return ok;
}

bool cpu_stack_backward(struct layer_stack *stack, struct error *err)
{
    const struct learner *learner = stack->learner;
    struct compute_context *ctx = compute_acquire(learner->device->cpu);
    struct gradients g = stack->gradients;
    bool ok = true;

    clear_padding(g.states, learner->device->config->hidden, &learner->batch);
    for (size_t i = learner->weights.layer_count; ok && i-- > 0;) {
        g.weights = &learner->weights.layers[i].gradients;
        g.input_is_frozen = i == 0 && !learner_trains_embeddings(learner);
        ok = layer_backward(ctx, stack->layers[i].backward, &g, &stack->layers[i].kept, err);
    }
    compute_release(ctx);
    return ok;
}
