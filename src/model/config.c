#include "syzencoder/model/config.h"

#include "folder.h"

#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"

#include <string.h>

const char *const architecture_names[] = {"bert", "roberta", NULL};

/* Absent keys take the defaults of `transformers`. The maxima keep sizes from overflowing. */
static const struct {
    const char *key;
    size_t offset;
    json_int_t fallback[2]; /* by architecture */
    json_int_t maximum;
} sizes[] = {
    {"vocab_size", offsetof(struct model_config, vocabulary), {30522, 50265}, 1 << 24},
    {"hidden_size", offsetof(struct model_config, hidden), {768, 768}, 1 << 15},
    {"intermediate_size", offsetof(struct model_config, intermediate), {3072, 3072}, 1 << 17},
    {"num_hidden_layers", offsetof(struct model_config, layers), {12, 12}, 1 << 10},
    {"num_attention_heads", offsetof(struct model_config, heads), {12, 12}, 1 << 10},
    {"type_vocab_size", offsetof(struct model_config, token_types), {2, 2}, 1 << 10},
    {"max_position_embeddings", offsetof(struct model_config, positions), {512, 512}, 1 << 17},
};

static const json_t *setting(const json_t *root, const char *key)
{
    const json_t *value = json_object_get(root, key);

    return json_is_null(value) ? NULL : value;
}

static bool read_integer(size_t *out, const json_t *root, const char *key, json_int_t fallback,
                         json_int_t minimum, json_int_t maximum, struct error *err)
{
    const json_t *value = setting(root, key);
    json_int_t number = value ? json_integer_value(value) : fallback;

    if ((value && !json_is_integer(value)) || number < minimum || number > maximum) {
        return error_set(err, ERROR_INVALID, "%s must be a whole number from %lld to %lld", key,
                         minimum, maximum);
    }
    *out = (size_t)number;
    return true;
}

static bool read_architecture(struct model_config *config, const json_t *root, struct error *err)
{
    const char *name = json_string_value(setting(root, "model_type"));

    if (!name)
        return error_set(err, ERROR_INVALID, "there is no model_type");
    for (int i = 0; architecture_names[i]; i++) {
        if (strcmp(name, architecture_names[i]) == 0) {
            config->architecture = (enum architecture)i;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID,
                     "model_type \"%s\" is not supported, only bert and roberta", name);
}

static const struct fixed_setting fixed_settings[] = {
    {"hidden_act", "gelu"},
    {"position_embedding_type", "absolute"},
    {"is_decoder", NULL},
    {"is_causal", NULL},
    {"add_cross_attention", NULL},
    {"pruned_heads", NULL},
    {"quantization_config", NULL},
    {"transformers_weights", NULL},
    {"auto_map", NULL},
    {0},
};

static bool read_sizes(struct model_config *config, const json_t *root, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (!read_integer((size_t *)((char *)config + sizes[i].offset), root, sizes[i].key,
                          sizes[i].fallback[config->architecture], 1, sizes[i].maximum, err))
            return false;
    }
    if (config->hidden % config->heads != 0) {
        return error_set(err, ERROR_INVALID,
                         "hidden_size %zu is not a multiple of num_attention_heads %zu",
                         config->hidden, config->heads);
    }
    if (config->architecture == ARCHITECTURE_ROBERTA) {
        if (!read_integer(&config->first_position, root, "pad_token_id", 1, 0,
                          (json_int_t)config->positions - 2, err))
            return false;
        config->first_position++;
    }
    config->max_tokens = config->positions - config->first_position;
    return true;
}

static bool read_epsilon(struct model_config *config, const json_t *root, struct error *err)
{
    const json_t *value = setting(root, "layer_norm_eps");
    double epsilon = value ? json_number_value(value) : 1e-12;

    if (epsilon < 1e-30 || epsilon > 1)
        return error_set(err, ERROR_INVALID, "layer_norm_eps must be a number from 1e-30 to 1");
    config->epsilon = (float)epsilon;
    return true;
}

static bool read_form(struct model_config *config, const json_t *root, struct error *err)
{
    const json_t *value = setting(root, "syzencoder_form");

    if (value && !json_is_string(value))
        return error_set(err, ERROR_INVALID, "syzencoder_form must be a string");
    return !value || form_find(&config->form, json_string_value(value), err);
}

/* Only training needs these, so it is training that refuses a bad one. */
static double dropout_rate(const json_t *root, const char *key)
{
    const json_t *value = setting(root, key);

    if (!value)
        return 0.1;
    return json_is_number(value) ? json_number_value(value) : -1;
}

static void read_training(struct model_config *config, const json_t *root)
{
    const json_t *pad = json_object_get(root, "pad_token_id");

    config->pad_token = config->architecture == ARCHITECTURE_ROBERTA;
    if (pad)
        config->pad_token = json_is_integer(pad) ? (size_t)json_integer_value(pad) : SIZE_MAX;
    config->hidden_dropout = dropout_rate(root, "hidden_dropout_prob");
    config->attention_dropout = dropout_rate(root, "attention_probs_dropout_prob");
    config->untied = json_is_false(setting(root, "tie_word_embeddings"));
}

bool model_config_parse(struct model_config *config, const char *json, size_t size,
                        struct error *err)
{
    json_t *root = json_parse(json, size, &(struct json_limits){32, 500000}, 0, err);

    if (!root)
        return false;
    *config = (struct model_config){0};

    bool ok = read_architecture(config, root, err) &&
              folder_check_settings(root, fixed_settings, err) && read_sizes(config, root, err) &&
              read_epsilon(config, root, err) && read_form(config, root, err);
    read_training(config, root);
    json_decref(root);
    return ok;
}
