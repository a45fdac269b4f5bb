/* Packing a layer's plain weights into one of the forms that kernels read. */
#include "layer.h"

#include <stdlib.h>
#include <string.h>

static struct linear_weights weights_of(const struct layer_weights *layer, enum layer_linear which)
{
    const struct plain_linear *plain = &layer->linears[which];

    return (struct linear_weights){plain->weights, plain->bias, plain->outputs, plain->inputs};
}

static struct linear *pack_linear(struct compute_context *ctx, const struct layer_weights *layer,
                                  enum layer_linear which, enum packing packing,
                                  const struct activations *samples, struct error *err)
{
    struct linear_weights weights = weights_of(layer, which);

    if (packing == PACKED_F32)
        return linear_new(ctx, &weights, err);
    if (packing == PACKED_BF16)
        return linear_new_bf16(ctx, &weights, err);
    if (packing == PACKED_BACKWARD)
        return linear_new_backward(ctx, &weights, err);

    const float *inputs[LAYER_LINEARS] = {
        [LINEAR_QKV] = samples->input,
        [LINEAR_ATTENTION_OUTPUT] = samples->attention,
        [LINEAR_FFN_UP] = samples->ffn_input,
        [LINEAR_FFN_DOWN] = samples->after_gelu,
    };
    return linear_new_int8(ctx, &weights, inputs[which], samples->batch->tokens, err);
}

static void copy_norms(struct layer *layer, const struct layer_weights *plain)
{
    size_t hidden = layer->config->hidden;

    for (size_t i = 0; i < LAYER_NORMS; i++) {
        float *values = layer->norm_values + 2 * i * hidden;
        struct plain_norm copy = {values, values + hidden};

        memcpy(copy.gain, plain->norms[i].gain, hidden * sizeof *values);
        memcpy(copy.bias, plain->norms[i].bias, hidden * sizeof *values);
        layer->norms[i] = norm_from(layer->config, &copy);
    }
}

struct layer *layer_new(struct compute_context *ctx, const struct model_config *config,
                        const struct layer_weights *plain, enum packing packing,
                        const struct activations *samples, struct error *err)
{
    size_t vector_size = config->hidden * sizeof(float);
    struct layer *layer = memory_new(1, sizeof *layer + 2 * vector_size * LAYER_NORMS, err);

    if (!layer)
        return NULL;
    layer->config = config;
    layer->packing = packing;
    copy_norms(layer, plain);
    for (enum layer_linear which = 0; which < LAYER_LINEARS; which++) {
        layer->linears[which] = pack_linear(ctx, plain, which, packing, samples, err);
        if (!layer->linears[which]) {
            layer_free(layer);
            return NULL;
        }
    }
    return layer;
}

bool layer_repack(struct compute_context *ctx, struct layer *layer,
                  const struct layer_weights *plain, struct error *err)
{
    copy_norms(layer, plain);
    for (enum layer_linear which = 0; which < LAYER_LINEARS; which++) {
        struct linear_weights weights = weights_of(plain, which);

        if (!linear_repack(ctx, layer->linears[which], &weights, err))
            return false;
    }
    return true;
}

void layer_free(struct layer *layer)
{
    for (size_t i = 0; layer && i < LAYER_LINEARS; i++)
        linear_free(layer->linears[i]);
    free(layer);
}
