/* An encoder's tensors by their role, whatever their names in a file. */
#pragma once

#include "syzencoder/model/config.h"
#include "syzencoder/model/tensor_group.h"

/* A layer's linears and norms, each in the order of the forward pass. */
enum layer_linear {
    LINEAR_QKV,              /* [3 × hidden][hidden] */
    LINEAR_ATTENTION_OUTPUT, /* [hidden][hidden] */
    LINEAR_FFN_UP,           /* [intermediate][hidden] */
    LINEAR_FFN_DOWN,         /* [hidden][intermediate] */
    LAYER_LINEARS
};
enum layer_norm { NORM_ATTENTION, NORM_OUTPUT, LAYER_NORMS };

struct plain_linear {
    float *weights; /* [outputs][inputs] */
    float *bias;    /* [outputs] */
    size_t outputs;
    size_t inputs;
};

struct plain_norm {
    float *gain; /* [hidden] */
    float *bias; /* [hidden] */
};

struct layer_weights {
    struct plain_linear linears[LAYER_LINEARS];
    struct plain_norm norms[LAYER_NORMS];
};

struct embedding_weights {
    float *words;       /* [vocabulary][hidden] */
    float *positions;   /* [positions][hidden] */
    float *token_types; /* [token_types][hidden] */
    struct plain_norm norm;
};

/* The MLM head: logits[vocabulary] = words × norm(GELU(transform(state[hidden]))) + bias. */
struct mlm_head_weights {
    struct plain_linear transform;
    struct plain_norm norm;
    float *bias; /* [vocabulary] */
};

/* How a file names an encoder's tensors. It may hold all of them, or some. */
struct weights {
    const struct safetensors *file; /* NULL for one that is still to be written */
    const struct model_config *config;
    const char *prefix;
};

struct weights weights_in(const struct safetensors *file, const struct model_config *config);

/* The names in a file with an MLM head, as `transformers` saves one. */
struct weights weights_with_mlm_head(const struct model_config *config);

struct tensor_group embeddings_tensors(const struct weights *weights);
struct tensor_group layer_tensors(const struct weights *weights, size_t layer);
struct tensor_group mlm_head_tensors(const struct weights *weights);

/* Index 0 is the embeddings, and N is the Nth layer. */
static inline struct tensor_group tensors_at_index(const struct weights *weights, size_t index)
{
    return index == 0 ? embeddings_tensors(weights) : layer_tensors(weights, index - 1);
}

/* Views of a tensor group that lies at `memory`. */
struct embedding_weights embeddings_at(const struct tensor_group *group, float *memory);
struct layer_weights layer_at(const struct tensor_group *group, float *memory);
struct mlm_head_weights mlm_head_at(const struct tensor_group *group, float *memory);
