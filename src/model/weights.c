#include "syzencoder/model/weights.h"

#include "syzencoder/base/macros.h"

#include <stdio.h>

enum { NAME_SIZE = 96, MOST_TENSORS = 16 };

/* The tensors of the embeddings or of one layer, in the order that they lie in memory. */
struct part {
    const struct weights *weights;
    char path[40];
    struct {
        char name[NAME_SIZE];
        struct shape shape;
        size_t offset;
    } tensors[MOST_TENSORS];
    size_t count;
    size_t floats;
    float *memory; /* where the part will be read to, or NULL */
};

struct weights weights_in(const struct safetensors *file, const struct model_config *config)
{
    static const char *const prefixes[] = {"bert.", "roberta."};
    char name[NAME_SIZE];

    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        snprintf(name, sizeof name, "%sembeddings.word_embeddings.weight", prefixes[i]);
        if (safetensors_find(file, name, NULL))
            return (struct weights){file, config, prefixes[i]};
    }
    return (struct weights){file, config, ""};
}

static const char *spell(struct part *part, const char *module, const char *leaf)
{
    char *name = part->tensors[part->count].name;

    snprintf(name, NAME_SIZE, "%s%s.%s.%s", part->weights->prefix, part->path, module, leaf);
    return name;
}

/* Returns where the tensor will lie. */
static float *add(struct part *part, const char *module, const char *leaf, struct shape shape)
{
    size_t offset = part->floats;

    spell(part, module, leaf);
    part->tensors[part->count].shape = shape;
    part->tensors[part->count++].offset = offset;
    part->floats += shape.rows * shape.columns;
    return part->memory ? part->memory + offset : NULL;
}

static struct plain_norm add_norm(struct part *part, const char *module)
{
    bool old_names = safetensors_find(part->weights->file, spell(part, module, "gamma"), NULL);
    struct shape shape = vector_shape(part->weights->config->hidden);
    float *gain = add(part, module, old_names ? "gamma" : "weight", shape);

    return (struct plain_norm){gain, add(part, module, old_names ? "beta" : "bias", shape)};
}

static struct plain_linear add_linear(struct part *part, const char *module, size_t outputs,
                                      size_t inputs)
{
    float *weights = add(part, module, "weight", matrix_shape(outputs, inputs));

    return (struct plain_linear){weights, add(part, module, "bias", vector_shape(outputs)), outputs,
                                 inputs};
}

/* Three linears in the file, which lie side by side as one. */
static struct plain_linear add_qkv(struct part *part, size_t hidden)
{
    struct shape square = matrix_shape(hidden, hidden);
    struct plain_linear qkv = {.outputs = 3 * hidden, .inputs = hidden};

    qkv.weights = add(part, "attention.self.query", "weight", square);
    add(part, "attention.self.key", "weight", square);
    add(part, "attention.self.value", "weight", square);
    qkv.bias = add(part, "attention.self.query", "bias", vector_shape(hidden));
    add(part, "attention.self.key", "bias", vector_shape(hidden));
    add(part, "attention.self.value", "bias", vector_shape(hidden));
    return qkv;
}

/* Each of these lists the part's tensors, and points `out` into its memory if it has any. */
static void lay_out_layer(struct part *part, const struct weights *weights,
                          struct layer_weights *out, size_t layer)
{
    size_t hidden = weights->config->hidden;
    size_t intermediate = weights->config->intermediate;

    *part = (struct part){.weights = weights, .memory = out->memory.start};
    snprintf(part->path, sizeof part->path, "encoder.layer.%zu", layer);
    out->linears[LINEAR_QKV] = add_qkv(part, hidden);
    out->linears[LINEAR_MIX] = add_linear(part, "attention.output.dense", hidden, hidden);
    out->linears[LINEAR_EXPAND] = add_linear(part, "intermediate.dense", intermediate, hidden);
    out->linears[LINEAR_CONTRACT] = add_linear(part, "output.dense", hidden, intermediate);
    out->norms[NORM_ATTENTION] = add_norm(part, "attention.output.LayerNorm");
    out->norms[NORM_OUTPUT] = add_norm(part, "output.LayerNorm");
}

static void lay_out_embeddings(struct part *part, const struct weights *weights,
                               struct embedding_weights *out)
{
    const struct model_config *config = weights->config;

    *part = (struct part){.weights = weights, .path = "embeddings", .memory = out->memory.start};
    out->words =
        add(part, "word_embeddings", "weight", matrix_shape(config->vocabulary, config->hidden));
    out->positions =
        add(part, "position_embeddings", "weight", matrix_shape(config->positions, config->hidden));
    out->token_types = add(part, "token_type_embeddings", "weight",
                           matrix_shape(config->token_types, config->hidden));
    out->norm = add_norm(part, "LayerNorm");
}

static size_t count_present(const struct part *part)
{
    size_t present = 0;

    for (size_t i = 0; i < part->count; i++)
        present += safetensors_find(part->weights->file, part->tensors[i].name, NULL);
    return present;
}

static bool check_part(const struct part *part, struct error *err)
{
    for (size_t i = 0; i < part->count; i++) {
        if (!safetensors_check(part->weights->file, part->tensors[i].name, part->tensors[i].shape,
                               err))
            return false;
    }
    return true;
}

static bool read_part(const struct part *part, struct error *err)
{
    for (size_t i = 0; i < part->count; i++) {
        if (!safetensors_read(part->weights->file, part->memory + part->tensors[i].offset,
                              part->tensors[i].name, part->tensors[i].shape, err))
            return false;
    }
    return true;
}

size_t weights_count_embeddings(const struct weights *weights)
{
    struct part part;

    lay_out_embeddings(&part, weights, &(struct embedding_weights){0});
    return count_present(&part);
}

size_t weights_count_layer(const struct weights *weights, size_t layer)
{
    struct part part;

    lay_out_layer(&part, weights, &(struct layer_weights){0}, layer);
    return count_present(&part);
}

bool weights_check_embeddings(const struct weights *weights, struct error *err)
{
    struct part part;

    lay_out_embeddings(&part, weights, &(struct embedding_weights){0});
    return check_part(&part, err);
}

bool weights_check_layer(const struct weights *weights, size_t layer, struct error *err)
{
    struct part part;

    lay_out_layer(&part, weights, &(struct layer_weights){0}, layer);
    return check_part(&part, err);
}

bool weights_read_embeddings(const struct weights *weights, struct embedding_weights *out,
                             struct error *err)
{
    struct part part;

    lay_out_embeddings(&part, weights, out);
    if (!out->memory.start && !pages_map(&out->memory, part.floats, sizeof(float), err))
        return false;
    lay_out_embeddings(&part, weights, out);
    return read_part(&part, err);
}

bool weights_read_layer(const struct weights *weights, struct layer_weights *out, size_t layer,
                        struct error *err)
{
    struct part part;

    lay_out_layer(&part, weights, out, layer);
    if (!out->memory.start && !pages_map(&out->memory, part.floats, sizeof(float), err))
        return false;
    lay_out_layer(&part, weights, out, layer);
    return read_part(&part, err);
}
