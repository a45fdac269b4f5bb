/* Building an encoder from a model's file, or from a base encoder and a file of changes. */
#include "cpu.h"

#include <stdlib.h>

struct loader {
    struct compute_context *ctx;
    struct cpu_encoder *encoder;
    const struct cpu_encoder *parent; /* or NULL */
    struct workspace *calibration;    /* for int8 */
    struct activations samples;       /* in that workspace */
    struct pages plain;               /* one layer's weights, as they are read */
};

static bool load_embeddings(struct loader *loader, struct error *err)
{
    struct cpu_encoder *e = loader->encoder;
    struct tensor_group group = embeddings_tensors(&e->base.weights);

    if (encoder_inherits(&e->base, &group)) {
        e->embeddings = loader->parent->embeddings;
        return true;
    }
    if (!tensor_group_load(&group, e->base.weights.file, &e->embedding_memory, err))
        return false;
    e->embeddings = embeddings_at(&group, e->embedding_memory.start);
    return true;
}

static bool load_layer(struct loader *loader, size_t index, struct error *err)
{
    struct cpu_encoder *e = loader->encoder;
    struct tensor_group group = layer_tensors(&e->base.weights, index);

    if (encoder_inherits(&e->base, &group)) {
        e->layers[index] = loader->parent->layers[index];
        return !loader->calibration ||
               layer_forward(loader->ctx, e->layers[index]->packings[e->packing], NULL,
                             &loader->samples, err);
    }

    struct packed_layer *layer = e->layers[index] = memory_new(1, sizeof *layer, err);
    if (!layer)
        return false;
    layer->weights = &e->base.weights;
    if (!tensor_group_load(&group, e->base.weights.file, &loader->plain, err))
        return false;

    struct layer_weights plain = layer_at(&group, loader->plain.start);
    layer->packings[e->packing] =
        layer_new(loader->ctx, e->base.device->config, &plain, e->packing, &loader->samples, err);
    return layer->packings[e->packing] != NULL;
}

struct encoder *cpu_encoder_new(const struct encoder *base, struct error *err)
{
    static const enum packing packings[] = {
        [PRECISION_F32] = PACKED_F32,
        [PRECISION_INT8] = PACKED_INT8,
        [PRECISION_BF16] = PACKED_BF16,
    };
    const struct device *device = base->device;
    size_t layers = device->config->layers;
    struct cpu_encoder *e = memory_new(1, sizeof *e + layers * sizeof(struct packed_layer *), err);

    if (!e)
        return NULL;
    e->base = *base;
    e->packing = packings[device->settings.precision];

    struct loader loader = {compute_acquire(device->cpu), e,
                            .parent = (const struct cpu_encoder *)base->parent};
    bool ok = load_embeddings(&loader, err);

    if (ok && e->packing == PACKED_INT8)
        ok = (loader.calibration = calibration_new(loader.ctx, &e->base, err)) != NULL;
    if (loader.calibration)
        loader.samples = cpu_activations(loader.calibration);
    for (size_t i = 0; ok && i < layers; i++)
        ok = load_layer(&loader, i, err);
    workspace_free(loader.calibration);
    pages_unmap(&loader.plain);
    compute_release(loader.ctx);
    if (ok)
        return &e->base;
    cpu_encoder_free(&e->base);
    return NULL;
}

void cpu_encoder_free(struct encoder *encoder)
{
    struct cpu_encoder *e = (struct cpu_encoder *)encoder;

    for (size_t i = 0; i < encoder->device->config->layers; i++) {
        if (!e->layers[i] || e->layers[i]->weights != &encoder->weights)
            continue;
        for (size_t packing = 0; packing < PACKINGS; packing++)
            layer_free(e->layers[i]->packings[packing]);
        free(e->layers[i]);
    }
    pages_unmap(&e->embedding_memory);
    free(e);
}

const struct layer *cpu_encoder_layer(struct compute_context *ctx, const struct encoder *encoder,
                                      size_t index, enum packing packing, struct error *err)
{
    struct packed_layer *layer = ((const struct cpu_encoder *)encoder)->layers[index];

    if (layer->packings[packing])
        return layer->packings[packing];

    struct tensor_group group = layer_tensors(layer->weights, index);
    struct pages memory = {0};
    if (tensor_group_load(&group, layer->weights->file, &memory, err)) {
        struct layer_weights plain = layer_at(&group, memory.start);

        layer->packings[packing] =
            layer_new(ctx, encoder->device->config, &plain, packing, NULL, err);
    }
    pages_unmap(&memory);
    return layer->packings[packing];
}
