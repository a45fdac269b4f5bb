#include "embeddings.h"
#include "layer.h"

#include "syzencoder/encoder/encoder.h"

#include <stdlib.h>

struct learner {
    struct learner_parts parts;
    struct batch batch;
    struct dropouts dropouts; /* of the last forward pass */
    struct pages memory;
    struct gradients gradients; /* its `states` are the forward pass's output too */
    float *embedding_sums;
    struct step {
        struct layer *forward, *backward;
        struct activations kept;
    } steps[];
};

static size_t floats_per_row(const struct learner_parts *parts)
{
    const struct model_config *config = parts->config;

    return 4 * config->hidden + encoder_bounds(config).width +
           parts->layer_count * (8 * config->hidden + 2 * config->intermediate);
}

static float *take(float **next, size_t rows, size_t width)
{
    float *matrix = *next;

    *next += rows * width;
    return matrix;
}

static void lay_out(struct learner *learner)
{
    const struct model_config *config = learner->parts.config;
    size_t rows = learner->batch.capacity, hidden = config->hidden;
    float *next = learner->memory.start;
    float *output = learner->gradients.states = take(&next, rows, hidden);

    learner->gradients.context = take(&next, rows, hidden);
    learner->gradients.spare = take(&next, rows, hidden);
    learner->gradients.wide = take(&next, rows, encoder_bounds(config).width);
    learner->embedding_sums = take(&next, rows, hidden);
    for (size_t i = learner->parts.layer_count; i-- > 0;) {
        struct activations *a = &learner->steps[i].kept;

        a->batch = &learner->batch;
        a->output = output;
        a->input = output = take(&next, rows, hidden);
        a->qkv = take(&next, rows, 3 * hidden);
        a->context = take(&next, rows, hidden);
        a->attended = take(&next, rows, hidden);
        a->normed = take(&next, rows, hidden);
        a->before_gelu = take(&next, rows, config->intermediate);
        a->expanded = take(&next, rows, config->intermediate);
        a->summed = take(&next, rows, hidden);
    }
}

static bool pack_layers(struct learner *learner, struct compute_context *ctx, struct error *err)
{
    const struct learner_parts *parts = &learner->parts;

    for (size_t i = 0; i < parts->layer_count; i++) {
        const struct layer_weights *plain = &parts->layers[i].weights;
        struct step *step = &learner->steps[i];

        step->forward = layer_new(ctx, parts->config, plain, FORM_F32, NULL, err);
        step->backward = layer_new(ctx, parts->config, plain, FORM_BACKWARD, NULL, err);
        if (!step->forward || !step->backward)
            return false;
    }
    return true;
}

struct learner *learner_new(struct compute_context *ctx, const struct learner_parts *parts,
                            size_t rows, struct error *err)
{
    struct learner *learner =
        memory_new(1, sizeof *learner + parts->layer_count * sizeof(struct step), err);

    if (!learner)
        return NULL;
    learner->parts = *parts;
    if (!batch_init(&learner->batch, rows, err) ||
        !pages_map(&learner->memory, learner->batch.capacity, floats_per_row(parts) * sizeof(float),
                   err) ||
        !pack_layers(learner, ctx, err)) {
        learner_free(learner);
        return NULL;
    }
    lay_out(learner);
    return learner;
}

void learner_free(struct learner *learner)
{
    if (!learner)
        return;
    for (size_t i = 0; i < learner->parts.layer_count; i++) {
        layer_free(learner->steps[i].forward);
        layer_free(learner->steps[i].backward);
    }
    pages_unmap(&learner->memory);
    batch_release(&learner->batch);
    free(learner);
}

bool learner_refresh(struct learner *learner, struct compute_context *ctx, struct error *err)
{
    for (size_t i = 0; i < learner->parts.layer_count; i++) {
        const struct layer_weights *plain = &learner->parts.layers[i].weights;

        if (!layer_repack(ctx, learner->steps[i].forward, plain, err) ||
            !layer_repack(ctx, learner->steps[i].backward, plain, err))
            return false;
    }
    return true;
}

struct batch *learner_batch(struct learner *learner)
{
    return &learner->batch;
}

float *learner_input(struct learner *learner)
{
    return learner->parts.layer_count > 0 ? learner->steps[0].kept.input
                                          : learner->gradients.states;
}

static bool embeddings_learn(const struct learner *learner)
{
    return learner->parts.embeddings.words != NULL;
}

static struct embedding embedding_of(const struct learner *learner)
{
    return (struct embedding){learner->parts.config, &learner->parts.embeddings, &learner->batch,
                              learner->embedding_sums};
}

static void drop_embeddings(const struct learner *learner, struct compute_context *ctx,
                            float *matrix)
{
    dropout_apply(ctx, dropout_branch(learner->dropouts.hidden, 0), matrix, matrix,
                  learner->batch.tokens, learner->parts.config->hidden);
}

float *learner_forward(struct learner *learner, struct compute_context *ctx,
                       struct dropouts dropouts, struct error *err)
{
    struct embedding embedding = embedding_of(learner);
    float *input = learner_input(learner);

    learner->dropouts = dropouts;
    if (embeddings_learn(learner)) {
        embeddings_forward(ctx, &embedding, input);
        drop_embeddings(learner, ctx, input);
    }
    clear_padding(input, learner->parts.config->hidden, &learner->batch);
    for (size_t i = 0; i < learner->parts.layer_count; i++) {
        struct step *step = &learner->steps[i];

        step->kept.dropouts.hidden = dropout_branch(dropouts.hidden, i + 1);
        step->kept.dropouts.attention = dropout_branch(dropouts.attention, i + 1);
        if (!layer_forward(ctx, step->forward, NULL, &step->kept, err))
            return NULL;
    }
    return learner->gradients.states;
}

bool learner_backward(struct learner *learner, struct compute_context *ctx, struct error *err)
{
    struct embedding embedding = embedding_of(learner);
    struct gradients g = learner->gradients;

    clear_padding(g.states, learner->parts.config->hidden, &learner->batch);
    for (size_t i = learner->parts.layer_count; i-- > 0;) {
        g.weights = &learner->parts.layers[i].gradients;
        g.input_is_frozen = i == 0 && !embeddings_learn(learner);
        if (!layer_backward(ctx, learner->steps[i].backward, &g, &learner->steps[i].kept, err))
            return false;
    }
    if (embeddings_learn(learner)) {
        drop_embeddings(learner, ctx, g.states);
        embeddings_backward(ctx, &embedding, &learner->parts.embedding_gradients, g.states,
                            g.spare);
    }
    return true;
}
