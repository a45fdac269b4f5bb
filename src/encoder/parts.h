/* The inside of an encoder: load.c builds one, and forward.c and tape.c run it. */
#pragma once

#include "workspace.h"

/* One layer in each form that has been needed. It belongs to the encoder whose weights it names. */
struct stage {
    const struct weights *weights;
    struct layer *forms[LAYER_FORMS];
};

struct encoder {
    const struct model *model;
    const struct model_config *config;
    uint64_t serial;
    enum layer_form form; /* the one that encoder_forward() runs */
    struct weights weights;
    struct embedding_weights embeddings;
    struct pages embedding_memory; /* unmapped if they are the base's */
    struct stage *stages[];
};

/* Layer `index` in FORM_F32 or FORM_BACKWARD, packed from its file if this is the first use. */
const struct layer *encoder_layer(struct compute_context *ctx, const struct encoder *encoder,
                                  size_t index, enum layer_form form, struct error *err);

/* out[rows][hidden] = the output of the embeddings, after their norm. */
void encoder_embed(struct compute_context *ctx, const struct encoder *encoder, float *out,
                   const struct batch *batch);
