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

struct weights weights_with_predictor(const struct model_config *config)
{
    return (struct weights){NULL, config, prefixes[config->architecture]};
}

/* A part in the making, whose tensors' names all start with `path`. */
struct listing {
    const struct weights *weights;
    char path[48];
    struct part part;
};

static void list(struct listing *listing, const char *module, const char *leaf, struct shape shape)
{
    part_add(&listing->part, shape, "%s.%s.%s", listing->path, module, leaf);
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

/* These two view what the two above listed, from tensor number `first` on. */
static struct plain_linear linear_at(const struct part *part, float *memory, size_t first)
{
    const struct part_tensor *weights = &part->tensors[first];

    return (struct plain_linear){memory + weights->offset, memory + weights[1].offset,
                                 weights->shape.rows, weights->shape.columns};
}

static struct plain_norm norm_at(const struct part *part, float *memory, size_t first)
{
    return (struct plain_norm){memory + part->tensors[first].offset,
                               memory + part->tensors[first + 1].offset};
}

struct part embeddings_part(const struct weights *weights)
{
    const struct model_config *config = weights->config;
    size_t hidden = config->hidden;
    struct listing listing = {.weights = weights};

    snprintf(listing.path, sizeof listing.path, "%sembeddings", weights->prefix);
    list(&listing, "word_embeddings", "weight", matrix_shape(config->vocabulary, hidden));
    list(&listing, "position_embeddings", "weight", matrix_shape(config->positions, hidden));
    list(&listing, "token_type_embeddings", "weight", matrix_shape(config->token_types, hidden));
    list_norm(&listing, "LayerNorm");
    return listing.part;
}

struct embedding_weights embeddings_at(const struct part *part, float *memory)
{
    return (struct embedding_weights){memory, memory + part->tensors[1].offset,
                                      memory + part->tensors[2].offset, norm_at(part, memory, 3)};
}

struct part layer_part(const struct weights *weights, size_t layer)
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
    return listing.part;
}

struct layer_weights layer_at(const struct part *part, float *memory)
{
    size_t hidden = part->tensors[0].shape.columns;

    return (struct layer_weights){
        .linears[LINEAR_QKV] = {memory, memory + part->tensors[3].offset, 3 * hidden, hidden},
        .linears[LINEAR_MIX] = linear_at(part, memory, 6),
        .linears[LINEAR_EXPAND] = linear_at(part, memory, 8),
        .linears[LINEAR_CONTRACT] = linear_at(part, memory, 10),
        .norms[NORM_ATTENTION] = norm_at(part, memory, 12),
        .norms[NORM_OUTPUT] = norm_at(part, memory, 14),
    };
}

struct part predictor_part(const struct weights *weights)
{
    const struct model_config *config = weights->config;
    bool bert = config->architecture == ARCHITECTURE_BERT;
    struct listing listing = {.weights = weights};

    snprintf(listing.path, sizeof listing.path, "%s", bert ? "cls.predictions" : "lm_head");
    list_linear(&listing, bert ? "transform.dense" : "dense", config->hidden, config->hidden);
    list_norm(&listing, bert ? "transform.LayerNorm" : "layer_norm");
    part_add(&listing.part, vector_shape(config->vocabulary), "%s.bias", listing.path);
    return listing.part;
}

struct predictor_weights predictor_at(const struct part *part, float *memory)
{
    return (struct predictor_weights){linear_at(part, memory, 0), norm_at(part, memory, 2),
                                      memory + part->tensors[4].offset};
}
