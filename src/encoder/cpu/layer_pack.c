/* Packing a layer's plain weights into one of the forms that kernels read. */
#include "layer.h"

#include <stdlib.h>
#include <string.h>

static struct linear *pack_linear(struct compute_context *ctx, struct linear_weights weights,
                                  enum packing packing, struct error *err)
{
    if (packing == PACKED_BF16)
        return linear_new_bf16(ctx, &weights, err);
    if (packing == PACKED_BACKWARD)
        return linear_new_backward(ctx, &weights, err);
    return linear_new(ctx, &weights, err);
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

    bool ok = packing != PACKED_INT8 || layer_quantize(ctx, layer, plain, samples, err);
    for (enum layer_linear which = 0; ok && which < LAYER_LINEARS; which++) {
        if (!layer->linears[which])
            layer->linears[which] = pack_linear(ctx, weights_of(plain, which), packing, err);
        ok = layer->linears[which] != NULL;
    }
    if (ok)
        return layer;
    layer_free(layer);
    return NULL;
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
