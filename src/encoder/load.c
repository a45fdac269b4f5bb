/* Building an encoder from a model's file, or from a base encoder and a file of changes. */
#include "calibration.h"

#include <stdlib.h>

struct loader {
    struct compute_context *ctx;
    struct encoder *encoder;
    const struct encoder *base;      /* or NULL */
    struct calibration *calibration; /* for int8 */
    struct pages plain;              /* one layer's weights, as they are read */
};

static bool is_inherited(const struct loader *loader, const struct tensor_group *part)
{
    return loader->base && tensor_group_count_in(part, loader->encoder->weights.file) == 0;
}

static bool load_embeddings(struct loader *loader, struct error *err)
{
    struct encoder *encoder = loader->encoder;
    struct tensor_group part = embeddings_tensors(&encoder->weights);

    if (is_inherited(loader, &part)) {
        encoder->embeddings = loader->base->embeddings;
        return true;
    }
    if (!tensor_group_load(&part, encoder->weights.file, &encoder->embedding_memory, err))
        return false;
    encoder->embeddings = embeddings_at(&part, encoder->embedding_memory.start);
    return true;
}

static bool load_stage(struct loader *loader, size_t index, struct error *err)
{
    struct encoder *encoder = loader->encoder;
    struct tensor_group part = layer_tensors(&encoder->weights, index);
    struct stage *stage;

    if (is_inherited(loader, &part)) {
        stage = encoder->stages[index] = loader->base->stages[index];
        return !loader->calibration ||
               calibration_pass(loader->calibration, loader->ctx, stage->forms[FORM_INT8], err);
    }

    stage = encoder->stages[index] = memory_new(1, sizeof *stage, err);
    if (!stage)
        return false;
    stage->weights = &encoder->weights;
    if (!tensor_group_load(&part, encoder->weights.file, &loader->plain, err))
        return false;

    struct layer_weights plain = layer_at(&part, loader->plain.start);
    stage->forms[encoder->form] =
        loader->calibration ? calibration_quantize(loader->calibration, loader->ctx, &plain, err)
                            : layer_new(loader->ctx, encoder->config, &plain, FORM_F32, NULL, err);
    return stage->forms[encoder->form] != NULL;
}

static bool load_parts(struct loader *loader, struct error *err)
{
    bool ok = load_embeddings(loader, err);

    if (ok && loader->encoder->form == FORM_INT8) {
        loader->calibration = calibration_new(loader->ctx, loader->encoder, err);
        ok = loader->calibration != NULL;
    }
    for (size_t i = 0; ok && i < loader->encoder->config->layers; i++)
        ok = load_stage(loader, i, err);
    calibration_free(loader->calibration);
    pages_unmap(&loader->plain);
    return ok;
}

static struct encoder *load(struct compute_context *ctx, const struct model *model,
                            enum layer_form form, const struct weights *weights,
                            const struct encoder *base, struct error *err)
{
    static atomic_uint_fast64_t serials;
    struct encoder *encoder =
        memory_new(1, sizeof *encoder + model->config.layers * sizeof(struct stage *), err);

    if (!encoder)
        return NULL;
    encoder->model = model;
    encoder->config = &model->config;
    encoder->serial = serials++;
    encoder->form = form;
    encoder->weights = *weights;
    if (!load_parts(&(struct loader){.ctx = ctx, .encoder = encoder, .base = base}, err)) {
        encoder_free(encoder);
        return NULL;
    }
    return encoder;
}

struct encoder *encoder_new(struct compute_context *ctx, const struct model *model,
                            enum precision precision, struct error *err)
{
    enum layer_form form = precision == PRECISION_INT8 ? FORM_INT8 : FORM_F32;

    return load(ctx, model, form, &model->weights, NULL, err);
}

struct encoder *encoder_derive(struct compute_context *ctx, const struct encoder *base,
                               const struct weights *changes, struct error *err)
{
    return load(ctx, base->model, base->form, changes, base, err);
}

const struct layer *encoder_layer(struct compute_context *ctx, const struct encoder *encoder,
                                  size_t index, enum layer_form form, struct error *err)
{
    struct stage *stage = encoder->stages[index];

    if (stage->forms[form])
        return stage->forms[form];

    struct tensor_group part = layer_tensors(stage->weights, index);
    struct pages memory = {0};
    if (tensor_group_load(&part, stage->weights->file, &memory, err)) {
        struct layer_weights plain = layer_at(&part, memory.start);

        stage->forms[form] = layer_new(ctx, encoder->config, &plain, form, NULL, err);
    }
    pages_unmap(&memory);
    return stage->forms[form];
}

void encoder_free(struct encoder *encoder)
{
    if (!encoder)
        return;
    for (size_t i = 0; i < encoder->config->layers; i++) {
        struct stage *stage = encoder->stages[i];

        if (!stage || stage->weights != &encoder->weights)
            continue;
        for (size_t form = 0; form < LAYER_FORMS; form++)
            layer_free(stage->forms[form]);
        free(stage);
    }
    pages_unmap(&encoder->embedding_memory);
    free(encoder);
}

const struct model_config *encoder_config(const struct encoder *encoder)
{
    return encoder->config;
}

uint64_t encoder_serial(const struct encoder *encoder)
{
    return encoder->serial;
}

const float *encoder_words(const struct encoder *encoder)
{
    return encoder->embeddings.words;
}
