#include "embeddings.h"
#include "parts.h"

void encoder_embed(struct compute_context *ctx, const struct encoder *encoder, float *out,
                   const struct batch *batch)
{
    embeddings_forward(ctx, &(struct embedding){encoder->config, &encoder->embeddings, batch, out},
                       out);
}

const float *encoder_forward_through(struct compute_context *ctx, const struct encoder *encoder,
                                     size_t layers, struct workspace *workspace,
                                     const atomic_bool *stop, struct error *err)
{
    struct activations activations = workspace_activations(workspace);

    /* A pass that was stopped leaves this set. */
    workspace->quantized.ready_for = NULL;
    encoder_embed(ctx, encoder, workspace->states, &workspace->batch);
    for (size_t i = 0; i < layers; i++) {
        const struct layer *layer = encoder->stages[i]->forms[encoder->form];
        const struct layer *next =
            i + 1 < layers ? encoder->stages[i + 1]->forms[encoder->form] : NULL;

        if (stop && *stop) {
            error_set(err, ERROR_CANCELLED, "the work was cancelled");
            return NULL;
        }
        if (!layer_forward(ctx, layer, next, &activations, err))
            return NULL;
    }
    return workspace->states;
}

const float *encoder_forward(struct compute_context *ctx, const struct encoder *encoder,
                             struct workspace *workspace, const atomic_bool *stop,
                             struct error *err)
{
    return encoder_forward_through(ctx, encoder, encoder->config->layers, workspace, stop, err);
}
