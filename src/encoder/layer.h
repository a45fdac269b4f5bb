/* One transformer layer: the only forward pass and the only backward pass that there are. */
#pragma once

#include "syzencoder/encoder/learner.h"
#include "syzencoder/kernels/norm.h"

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
 * memory wherever the earlier one is no longer wanted. * marks those that the backward pass reads;
 * for the gradients of the weights it reads all but the output.
 */
struct activations {
    const struct batch *batch;
    struct quantized_rows *quantized;
    struct dropouts dropouts;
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

    /* The rest is for training, and otherwise zero. */
    const struct layer_weights *weights; /* their gradients, which are added to */
    float *spare;                        /* scratch, [rows][hidden] */
    bool input_is_frozen;                /* so its gradient is not wanted */
};

/* FORM_INT8 needs `samples`: what a pass through the same weights in f32 read at each linear. */
struct layer *layer_new(struct compute_context *ctx, const struct model_config *config,
                        const struct layer_weights *plain, enum layer_form form,
                        const struct activations *samples, struct error *err);
void layer_free(struct layer *layer);

/* Gives a layer that is not int8 new weights. */
bool layer_repack(struct compute_context *ctx, struct layer *layer,
                  const struct layer_weights *plain, struct error *err);

/* `next`, if not NULL, is the layer that will read the output. */
bool layer_forward(struct compute_context *ctx, const struct layer *layer, const struct layer *next,
                   const struct activations *a, struct error *err);

/* `layer` is in FORM_BACKWARD. */
bool layer_backward(struct compute_context *ctx, const struct layer *layer,
                    const struct gradients *g, const struct activations *a, struct error *err);

/* Adds to `gradients` those of a linear that read `in` and whose output has `out_gradient`. */
bool add_linear_gradient(struct compute_context *ctx, const struct plain_linear *gradients,
                         const float *out_gradient, const float *in, size_t rows,
                         struct error *err);

static inline struct norm norm_from(const struct model_config *config,
                                    const struct plain_norm *plain)
{
    return (struct norm){plain->gain, plain->bias, config->hidden, config->epsilon};
}

/* Zeroes the padding rows of `matrix`, so that nothing stale is computed with. */
void clear_padding(float *matrix, size_t width, const struct batch *batch);
