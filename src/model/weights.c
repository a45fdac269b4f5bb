#include "syzencoder/model/weights.h"

#include "syzencoder/base/macros.h"

#include <stdio.h>

static const char *const prefixes[] = {
    [ARCHITECTURE_BERT] = "bert.",
    [ARCHITECTURE_ROBERTA] = "roberta.",
};

struct weights weights_in(const struct safetensors *file, const struct model_config *config)
{
    char name[TENSOR_NAME_SIZE];

    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        snprintf(name, sizeof name, "%sembeddings.word_embeddings.weight", prefixes[i]);
        if (safetensors_find(file, name, NULL))
            return (struct weights){file, config, prefixes[i]};
    }
    return (struct weights){file, config, ""};
}

struct weights weights_with_mlm_head(const struct model_config *config)
{
    return (struct weights){NULL, config, prefixes[config->architecture]};
}

/* A tensor group being built, whose tensors' names all start with `path`. */
struct listing {
    const struct weights *weights;
    char path[48];
    struct tensor_group group;
};

static void list(struct listing *listing, const char *module, const char *leaf, struct shape shape)
{
    tensor_group_add(&listing->group, shape, "%s.%s.%s", listing->path, module, leaf);
}

static void list_linear(struct listing *listing, const char *module, size_t outputs, size_t inputs)
{
    list(listing, module, "weight", matrix_shape(outputs, inputs));
    list(listing, module, "bias", vector_shape(outputs));
}

static void list_norm(struct listing *listing, const char *module)
{
    const struct weights *weights = listing->weights;
    struct shape shape = vector_shape(weights->config->hidden);
    char gamma[TENSOR_NAME_SIZE];

    snprintf(gamma, sizeof gamma, "%s.%s.gamma", listing->path, module);

    bool old_names = weights->file && safetensors_find(weights->file, gamma, NULL);
    list(listing, module, old_names ? "gamma" : "weight", shape);
    list(listing, module, old_names ? "beta" : "bias", shape);
}

/* Views of what list_linear() and list_norm() added, from tensor number `first` on. */
static struct plain_linear linear_at(const struct tensor_group *group, float *memory, size_t first)
{
    const struct group_tensor *weights = &group->tensors[first];

    return (struct plain_linear){memory + weights->offset, memory + weights[1].offset,
                                 weights->shape.rows, weights->shape.columns};
}

static struct plain_norm norm_at(const struct tensor_group *group, float *memory, size_t first)
{
    return (struct plain_norm){memory + group->tensors[first].offset,
                               memory + group->tensors[first + 1].offset};
}

struct tensor_group embeddings_tensors(const struct weights *weights)
{
    const struct model_config *config = weights->config;
    size_t hidden = config->hidden;
    struct listing listing = {.weights = weights};

    snprintf(listing.path, sizeof listing.path, "%sembeddings", weights->prefix);
    list(&listing, "word_embeddings", "weight", matrix_shape(config->vocabulary, hidden));
    list(&listing, "position_embeddings", "weight", matrix_shape(config->positions, hidden));
    list(&listing, "token_type_embeddings", "weight", matrix_shape(config->token_types, hidden));
    list_norm(&listing, "LayerNorm");
    return listing.group;
}

struct embedding_weights embeddings_at(const struct tensor_group *group, float *memory)
{
    return (struct embedding_weights){memory, memory + group->tensors[1].offset,
                                      memory + group->tensors[2].offset, norm_at(group, memory, 3)};
}

struct tensor_group layer_tensors(const struct weights *weights, size_t layer)
{
    static const char *const qkv[] = {"attention.self.query", "attention.self.key",
                                      "attention.self.value"};
    size_t hidden = weights->config->hidden;
    size_t intermediate = weights->config->intermediate;
    struct listing listing = {.weights = weights};

    snprintf(listing.path, sizeof listing.path, "%sencoder.layer.%zu", weights->prefix, layer);
    /* Three linears in the file, which lie side by side as one. */
    for (size_t i = 0; i < COUNT_OF(qkv); i++)
        list(&listing, qkv[i], "weight", matrix_shape(hidden, hidden));
    for (size_t i = 0; i < COUNT_OF(qkv); i++)
        list(&listing, qkv[i], "bias", vector_shape(hidden));
    list_linear(&listing, "attention.output.dense", hidden, hidden);
    list_linear(&listing, "intermediate.dense", intermediate, hidden);
    list_linear(&listing, "output.dense", hidden, intermediate);
    list_norm(&listing, "attention.output.LayerNorm");
    list_norm(&listing, "output.LayerNorm");
    return listing.group;
}

struct layer_weights layer_at(const struct tensor_group *group, float *memory)
{
    size_t hidden = group->tensors[0].shape.columns;

    return (struct layer_weights){
        .linears[LINEAR_QKV] = {memory, memory + group->tensors[3].offset, 3 * hidden, hidden},
        .linears[LINEAR_ATTENTION_OUTPUT] = linear_at(group, memory, 6),
        .linears[LINEAR_FFN_UP] = linear_at(group, memory, 8),
        .linears[LINEAR_FFN_DOWN] = linear_at(group, memory, 10),
        .norms[NORM_ATTENTION] = norm_at(group, memory, 12),
        .norms[NORM_OUTPUT] = norm_at(group, memory, 14),
    };
}

struct tensor_group mlm_head_tensors(const struct weights *weights)
{
    const struct model_config *config = weights->config;
    bool bert = config->architecture == ARCHITECTURE_BERT;
    struct listing listing = {.weights = weights};

    snprintf(listing.path, sizeof listing.path, "%s", bert ? "cls.predictions" : "lm_head");
    list_linear(&listing, bert ? "transform.dense" : "dense", config->hidden, config->hidden);
    list_norm(&listing, bert ? "transform.LayerNorm" : "layer_norm");
    tensor_group_add(&listing.group, vector_shape(config->vocabulary), "%s.bias", listing.path);
    return listing.group;
}

struct mlm_head_weights mlm_head_at(const struct tensor_group *group, float *memory)
{
    return (struct mlm_head_weights){linear_at(group, memory, 0), norm_at(group, memory, 2),
                                     memory + group->tensors[4].offset};
}
