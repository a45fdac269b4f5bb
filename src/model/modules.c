/* A folder as sentence-transformers saves it. We follow Transformer, mean Pooling and Normalize. */
#include "folder.h"

#include <string.h>

#define PACKAGE_PREFIX "sentence_transformers."

static const struct fixed_setting transformer[] = {
    {"transformer_task", "feature-extraction"},
    {"module_output_name", "token_embeddings"},
    {"do_lower_case", NULL},
    {"tokenizer_name_or_path", NULL},
    {"model_args", NULL},
    {"model_kwargs", NULL},
    {"config_args", NULL},
    {"config_kwargs", NULL},
    {"tokenizer_args", NULL},
    {"processor_kwargs", NULL},
    {"processing_kwargs", NULL},
    {"query_length", NULL},
    {"document_length", NULL},
    {"query_expansion", NULL},
    {0},
};
static const struct fixed_setting pooling[] = {
    {"pooling_mode", "mean"},
    {"pooling_mode_cls_token", NULL},
    {"pooling_mode_max_tokens", NULL},
    {"pooling_mode_mean_sqrt_len_tokens", NULL},
    {"pooling_mode_weightedmean_tokens", NULL},
    {"pooling_mode_lasttoken", NULL},
    {0},
};
static const struct fixed_setting normalize[] = {
    {"module_input_name", "sentence_embedding"}, {"module_output_name", "sentence_embedding"}, {0}};
static const struct fixed_setting general[] = {
    {"model_type", "SentenceTransformer"}, {"truncate_dim", NULL}, {0}};

static bool read_transformer(struct model *model, json_t *root, struct error *err)
{
    static const struct fixed_setting output[] = {
        {"method", "forward"}, {"method_output_name", "last_hidden_state"}, {0}};
    const json_t *text = json_object_get(json_object_get(root, "modality_config"), "text");

    return folder_check_settings(text, output, err) &&
           folder_read_length(model, root, "max_seq_length", err);
}

static bool read_general(struct model *model, json_t *root, struct error *err)
{
    static const struct fixed_setting similarity[] = {{"similarity_fn_name", "cosine"}, {0}};
    const char *name = json_string_value(json_object_get(root, "default_prompt_name"));
    const char *measure = json_string_value(json_object_get(root, "similarity_fn_name"));

    if (name && json_string_length(json_object_get(json_object_get(root, "prompts"), name)) > 0)
        return error_set(err, ERROR_INVALID, "default_prompt_name is not supported");
    /* Between vectors of unit length, the dot product is the cosine. */
    return (model->normalizes && measure && strcmp(measure, "dot") == 0) ||
           folder_check_settings(root, similarity, err);
}

static bool read_module(struct model *model, const json_t *module, size_t index, struct error *err)
{
    static const char *const order[] = {".Transformer", ".Pooling", ".Normalize"};
    const char *type = json_string_value(json_object_get(module, "type"));
    const char *path = json_string_value(json_object_get(module, "path"));

    if (!type || !path)
        return error_set(err, ERROR_INVALID, "module %zu needs a type and a path", index);
    if (index >= COUNT_OF(order) || strncmp(type, PACKAGE_PREFIX, strlen(PACKAGE_PREFIX)) != 0 ||
        strcmp(strrchr(type, '.'), order[index]) != 0)
        return error_set(
            err, ERROR_INVALID,
            "%.100s is not supported as module %zu, only Transformer, Pooling and then "
            "Normalize",
            type, index);
    if (index == 0)
        return !*path ||
               error_set(err, ERROR_INVALID,
                         "the Transformer must lie in the folder, not in the path \"%.60s\"", path);

    struct file_path config = path_join(path, "config.json");
    if (index == 1 && !folder_has(model, config.text))
        return error_set(err, ERROR_NOT_FOUND, "the Pooling's %.100s is missing", config.text);
    return folder_read(model, config.text, index == 1 ? pooling : normalize, NULL, err);
}

static bool read_modules(struct model *model, json_t *root, struct error *err)
{
    size_t count = json_array_size(root);

    for (size_t i = 0; i < count; i++) {
        if (!read_module(model, json_array_get(root, i), i, err))
            return false;
    }
    model->normalizes = count == 3;
    return count >= 2 || error_set(err, ERROR_INVALID, "it must list a Transformer and a Pooling");
}

bool folder_read_modules(struct model *model, struct error *err)
{
    return folder_read(model, "modules.json", NULL, read_modules, err) &&
           folder_read(model, "sentence_roberta_config.json", transformer, read_transformer, err) &&
           folder_read(model, "sentence_bert_config.json", transformer, read_transformer, err) &&
           folder_read(model, "config_sentence_transformers.json", general, read_general, err);
}
