#include "parts.h"

#include <assert.h>

static void embed_sequence(const struct encoder *encoder, float *out, const uint32_t *ids,
                           size_t count)
{
    const struct model_config *config = encoder->config;
    const struct embedding_weights *tables = encoder->embeddings;
    size_t hidden = config->hidden;
    size_t next = config->first_position;

    assert(count <= config->max_tokens);
    for (size_t i = 0; i < count; i++, out += hidden) {
        /* RoBERTa does not count its padding token, even where the text spells it out. */
        bool uncounted = ids[i] + 1 == config->first_position;
        const float *position = tables->positions + (uncounted ? ids[i] : next++) * hidden;
        const float *word = tables->words + ids[i] * hidden;

#pragma omp simd
        for (size_t k = 0; k < hidden; k++)
            out[k] = word[k] + tables->token_types[k] + position[k];
    }
}

void encoder_embed(struct core *core, const struct encoder *encoder, float *out,
                   const struct batch *batch)
{
    const struct plain_norm *plain = &encoder->embeddings->norm;
    size_t hidden = encoder->config->hidden;
    struct norm norm = {plain->gain, plain->bias, hidden, encoder->config->epsilon};

    for (size_t i = 0; i < batch->count; i++) {
        struct span rows = batch->sequences[i];

        embed_sequence(encoder, out + rows.start * hidden, batch->ids + rows.start,
                       span_length(rows));
    }
    norm_forward(core, &norm, &(struct norm_call){.out = out, .in = out, .rows = batch->tokens});
    clear_padding(out, hidden, batch);
}

const float *encoder_forward(struct core *core, const struct encoder *encoder,
                             struct workspace *workspace, const atomic_bool *stop,
                             struct error *err)
{
    struct activations activations = workspace_activations(workspace);
    size_t layers = encoder->config->layers;

    /* A pass that was stopped leaves this set. */
    workspace->quantized.ready_for = NULL;
    encoder_embed(core, encoder, workspace->states, &workspace->batch);
    for (size_t i = 0; i < layers; i++) {
        const struct layer *layer = encoder->stages[i]->forms[encoder->form];
        const struct layer *next =
            i + 1 < layers ? encoder->stages[i + 1]->forms[encoder->form] : NULL;

        if (stop && *stop) {
            error_set(err, ERROR_CANCELLED, "the work was cancelled");
            return NULL;
        }
        if (!layer_forward(core, layer, next, &activations, err))
            return NULL;
    }
    return workspace->states;
}
