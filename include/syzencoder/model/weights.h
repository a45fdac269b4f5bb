/* An encoder's tensors by their role, whatever a checkpoint calls them. */
#pragma once

#include "syzencoder/base/memory.h"
#include "syzencoder/model/config.h"
#include "syzencoder/model/safetensors.h"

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

/* For both of these, a zeroed struct is empty and pages_unmap() of `memory` releases it. */
struct layer_weights {
    struct pages memory;
    struct plain_linear linears[LAYER_LINEARS];
    struct plain_norm norms[LAYER_NORMS];
};

struct embedding_weights {
    struct pages memory;
    float *words;       /* [vocabulary][hidden] */
    float *positions;   /* [positions][hidden] */
    float *token_types; /* [token_types][hidden] */
    struct plain_norm norm;
};

/* A view of a file that holds a whole encoder, or some of its parts. */
struct weights {
    const struct safetensors *file;
    const struct model_config *config;
    const char *prefix;
};

struct weights weights_in(const struct safetensors *file, const struct model_config *config);

/* How many of the part's tensors the file has. */
size_t weights_count_embeddings(const struct weights *weights);
size_t weights_count_layer(const struct weights *weights, size_t layer);

/* That the part is whole and has the shapes that the config gives. */
bool weights_check_embeddings(const struct weights *weights, struct error *err);
bool weights_check_layer(const struct weights *weights, size_t layer, struct error *err);

/* `out` may be empty, or hold an earlier read whose memory is then used again. */
bool weights_read_embeddings(const struct weights *weights, struct embedding_weights *out,
                             struct error *err);
bool weights_read_layer(const struct weights *weights, struct layer_weights *out, size_t layer,
                        struct error *err);
