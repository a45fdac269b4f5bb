/* One transformer layer: the only forward pass and the only backward pass that there are. */
#pragma once

#include "syzencoder/encoder/batch.h"
#include "syzencoder/kernels/norm.h"
#include "syzencoder/model/weights.h"

/* The ways that a layer's weights can be packed. */
enum layer_form { FORM_F32, FORM_INT8, FORM_BACKWARD, LAYER_FORMS };

struct layer {
    const struct model_config *config;
    enum layer_form form;
    struct linear *linears[LAYER_LINEARS];
    struct norm norms[LAYER_NORMS];
    float norm_values[];
};

/*
 * Where a forward pass puts each of its results, all [rows][hidden] unless noted. They may share
 * memory wherever the earlier one is no longer wanted. * marks those that the backward pass reads.
 */
struct activations {
    const struct batch *batch;
    struct quantized_rows *quantized;
    float *input;
    float *qkv; /* * [rows][3 × hidden] */
    float *context;
    float *attended; /* * input + mix(context) */
    float *normed;
    float *before_gelu; /* * [rows][intermediate], or NULL */
    float *expanded;    /* [rows][intermediate] */
    float *summed;      /* * normed + contract(expanded) */
    float *output;
};

struct gradients {
    float *states;  /* that of the output, which becomes that of the input */
    float *context; /* scratch, [rows][hidden] */
    float *wide;    /* scratch, as wide as `qkv` and as `expanded` */
};

/* FORM_INT8 needs `samples`: what a pass through the same weights in f32 read at each linear. */
struct layer *layer_new(struct core *core, const struct model_config *config,
                        const struct layer_weights *plain, enum layer_form form,
                        const struct activations *samples, struct error *err);
void layer_free(struct layer *layer);

/* `next`, if not NULL, is the layer that will read the output. */
bool layer_forward(struct core *core, const struct layer *layer, const struct layer *next,
                   const struct activations *a, struct error *err);

/* `layer` is in FORM_BACKWARD. */
bool layer_backward(struct core *core, const struct layer *layer, const struct gradients *g,
                    const struct activations *a, struct error *err);

/* Zeroes the padding rows of `matrix`, so that nothing stale is computed with. */
void clear_padding(float *matrix, size_t width, const struct batch *batch);
