/* BERT's embeddings and its transformer layer on the CPU, forward and backward. */
#pragma once

#include "src/encoder/device_ops.h"

#include "syzencoder/kernels/norm.h"

struct embeddings_args {
    const struct model_config *config;
    const struct embedding_weights *weights;
    const struct batch *batch;
    float *sums; /* [rows][hidden]: before the norm. May be `out` if nothing goes backward. */
    struct dropout dropout;
};

/* out[rows][hidden] = dropout(norm(word + position + token type)) */
void embeddings_forward(struct compute_context *ctx, struct embeddings_args args, float *out);

/* Adds to `gradients`. It overwrites the output's `gradient` and `scratch`: [rows][hidden]. */
void embeddings_backward(struct compute_context *ctx, struct embeddings_args args,
                         const struct embedding_weights *gradients, float *gradient,
                         float *scratch);

/* How a layer's weights are packed. */
enum packing { PACKED_F32, PACKED_INT8, PACKED_BF16, PACKED_BACKWARD, PACKINGS };

struct layer {
    const struct model_config *config;
    enum packing packing;
    struct linear *linears[LAYER_LINEARS];
    struct norm norms[LAYER_NORMS];
    float norm_values[];
};

/*
 * Where a forward pass puts its results, in order; [rows][hidden] unless noted. Two may share
 * memory if the earlier is no longer wanted. The input's gradient needs those marked *, and the
 * weights' gradients need all but the output.
 */
struct activations {
    const struct batch *batch;
    struct converted_rows *converted;
    struct dropouts dropouts;
    float *input;
    float *qkv;           /* * [rows][3 × hidden] */
    float *attention;     /*   softmax(q kᵀ / √head_size) v, for each head */
    float *attention_sum; /* * input + attention_output(attention) */
    float *ffn_input;     /*   norm(attention_sum) */
    float *before_gelu;   /* * [rows][intermediate], or NULL: ffn_up(ffn_input) */
    float *after_gelu;    /*   [rows][intermediate] */
    float *ffn_sum;       /* * ffn_input + ffn_down(after_gelu) */
    float *output;        /*   norm(ffn_sum) */
};

struct gradients {
    float *states;    /* [rows][hidden]: that of the output, which becomes that of the input */
    float *attention; /* [rows][hidden]: scratch */
    float *wide;      /* [rows][layer_width()]: scratch */

    /* The rest is for training, and otherwise zero. */
    const struct layer_weights *weights; /* their gradients, which are added to */
    float *scratch;                      /* [rows][hidden] */
    bool input_is_frozen;                /* so its gradient is not wanted */
};

/* Of the widest activation. */
static inline size_t layer_width(const struct model_config *config)
{
    return max_size(3 * config->hidden, config->intermediate);
}

static inline struct linear_weights weights_of(const struct layer_weights *layer,
                                               enum layer_linear which)
{
    const struct plain_linear *plain = &layer->linears[which];

    return (struct linear_weights){plain->weights, plain->bias, plain->outputs, plain->inputs};
}

/* PACKED_INT8 needs `samples` of typical input, which it takes forward through the layer. */
struct layer *layer_new(struct compute_context *ctx, const struct model_config *config,
                        const struct layer_weights *plain, enum packing packing,
                        const struct activations *samples, struct error *err);
void layer_free(struct layer *layer);

/* Gives a layer that is not int8 new weights. */
bool layer_repack(struct compute_context *ctx, struct layer *layer,
                  const struct layer_weights *plain, struct error *err);

/* `next`, if not NULL, is the layer that will read the output. */
bool layer_forward(struct compute_context *ctx, const struct layer *layer, const struct layer *next,
                   const struct activations *a, struct error *err);

/* For layer_new(): a forward pass that makes each int8 linear when its input is known. */
bool layer_quantize(struct compute_context *ctx, struct layer *layer,
                    const struct layer_weights *plain, const struct activations *a,
                    struct error *err);

/* `layer` is PACKED_BACKWARD. */
bool layer_backward(struct compute_context *ctx, const struct layer *layer,
                    const struct gradients *g, const struct activations *a, struct error *err);

/* Adds to `gradients` those of a linear that read in[rows][inputs]. */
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
