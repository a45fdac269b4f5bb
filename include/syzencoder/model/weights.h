/* An encoder's tensors by their role, whatever a checkpoint calls them. */
#pragma once

#include "syzencoder/model/config.h"
#include "syzencoder/model/part.h"

/* A layer's linears and norms, each in the order that data meets them. */
enum layer_linear { LINEAR_QKV, LINEAR_MIX, LINEAR_EXPAND, LINEAR_CONTRACT, LAYER_LINEARS };
enum layer_norm { NORM_ATTENTION, NORM_OUTPUT, LAYER_NORMS };

struct plain_linear {
    float *weights; /* [outputs][inputs] */
    float *bias;
    size_t outputs;
    size_t inputs;
};

struct plain_norm {
    float *gain;
    float *bias;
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

/* The head that predicts masked tokens. Its output weights are the words' embeddings. */
struct predictor_weights {
    struct plain_linear transform;
    struct plain_norm norm;
    float *bias; /* [vocabulary] */
};

/* How a file names the parts of an encoder. It may hold all of them, or some. */
struct weights {
    const struct safetensors *file; /* NULL for one that is still to be written */
    const struct model_config *config;
    const char *prefix;
};

struct weights weights_in(const struct safetensors *file, const struct model_config *config);

/* The names in a file with a predictor, as `transformers` saves one. */
struct weights weights_with_predictor(const struct model_config *config);

struct part embeddings_part(const struct weights *weights);
struct part layer_part(const struct weights *weights, size_t layer);
struct part predictor_part(const struct weights *weights);

/* Views of a part that lies at `memory`. */
struct embedding_weights embeddings_at(const struct part *part, float *memory);
struct layer_weights layer_at(const struct part *part, float *memory);
struct predictor_weights predictor_at(const struct part *part, float *memory);
