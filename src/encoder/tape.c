#include "tape.h"

#include <stdlib.h>

static size_t kept_per_row(const struct model_config *config)
{
    return 5 * config->hidden + config->intermediate;
}

struct tape *tape_new(const struct model_config *config, struct error *err)
{
    size_t rows = round_up(max_size(config->max_tokens, TAPE_BATCH_ROWS), ROW_MULTIPLE);
    struct tape *tape = memory_new(1, sizeof *tape, err);

    if (!tape)
        return NULL;
    tape->workspace = workspace_new(config, rows, err);
    if (!tape->workspace ||
        !pages_map(&tape->kept, config->layers * rows, kept_per_row(config) * sizeof(float), err)) {
        tape_free(tape);
        return NULL;
    }
    return tape;
}

void tape_free(struct tape *tape)
{
    if (!tape)
        return;
    workspace_free(tape->workspace);
    pages_unmap(&tape->kept);
    free(tape);
}

/* Laid out for the batch at hand, so that a short one touches few pages. */
static struct activations kept_activations(struct tape *tape, const struct model_config *config,
                                           size_t layer)
{
    struct activations a = workspace_activations(tape->workspace);
    size_t rows = batch_rows(a.batch);

    a.qkv = (float *)tape->kept.start + layer * rows * kept_per_row(config);
    a.attended = a.qkv + rows * 3 * config->hidden;
    a.summed = a.attended + rows * config->hidden;
    a.before_gelu = a.summed + rows * config->hidden;
    return a;
}

bool tape_forward(struct tape *tape, struct compute_context *ctx, const struct encoder *encoder,
                  size_t layer, struct error *err)
{
    const struct layer *packed = encoder_layer(ctx, encoder, layer, FORM_F32, err);
    struct activations activations = kept_activations(tape, encoder->config, layer);

    return packed && layer_forward(ctx, packed, NULL, &activations, err);
}

bool tape_backward(struct tape *tape, struct compute_context *ctx, const struct encoder *encoder,
                   size_t layer, struct error *err)
{
    const struct layer *packed = encoder_layer(ctx, encoder, layer, FORM_BACKWARD, err);
    struct activations activations = kept_activations(tape, encoder->config, layer);
    struct workspace *workspace = tape->workspace;
    struct gradients gradients = {workspace->states, workspace->context, .wide = workspace->wide};

    return packed && layer_backward(ctx, packed, &gradients, &activations, err);
}
