/* A folder as sentence-transformers saves it. We follow Transformer, mean Pooling and Normalize. */
#include "folder.h"

#include <limits.h>
#include <string.h>

#define PACKAGE_PREFIX "sentence_transformers."

static bool read_transformer(struct model *model, const char *folder, json_t *root,
                             struct error *err)
{
    static const struct fixed_setting settings[] = {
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
    static const struct fixed_setting output[] = {
        {"method", "forward"}, {"method_output_name", "last_hidden_state"}, {0}};
    const json_t *text = json_object_get(json_object_get(root, "modality_config"), "text");

    (void)folder;
    return folder_check_settings(root, settings, err) && folder_check_settings(text, output, err) &&
           folder_read_length(model, root, "max_seq_length", err);
}

static bool read_pooling(struct model *model, const char *folder, json_t *root, struct error *err)
{
    static const struct fixed_setting settings[] = {
        {"pooling_mode", "mean"},
        {"pooling_mode_cls_token", NULL},
        {"pooling_mode_max_tokens", NULL},
        {"pooling_mode_mean_sqrt_len_tokens", NULL},
        {"pooling_mode_weightedmean_tokens", NULL},
        {"pooling_mode_lasttoken", NULL},
        {0},
    };

    (void)model, (void)folder;
    return folder_check_settings(root, settings, err);
}

static bool read_normalize(struct model *model, const char *folder, json_t *root, struct error *err)
{
    static const struct fixed_setting settings[] = {{"module_input_name", "sentence_embedding"},
                                                    {"module_output_name", "sentence_embedding"},
                                                    {0}};

    (void)model, (void)folder;
    return folder_check_settings(root, settings, err);
}

static bool read_general(struct model *model, const char *folder, json_t *root, struct error *err)
{
    static const struct fixed_setting settings[] = {
        {"model_type", "SentenceTransformer"}, {"truncate_dim", NULL}, {0}};
    static const struct fixed_setting similarity[] = {{"similarity_fn_name", "cosine"}, {0}};
    const char *name = json_string_value(json_object_get(root, "default_prompt_name"));

    (void)folder;
    if (name && json_string_length(json_object_get(json_object_get(root, "prompts"), name)) > 0)
        return error_set(err, ERROR_INVALID, "default_prompt_name is not supported");
    /* Between vectors of unit length, the dot product is the cosine. */
    const char *measure = json_string_value(json_object_get(root, "similarity_fn_name"));
    bool same = model->normalizes && measure && strcmp(measure, "dot") == 0;
    return folder_check_settings(root, settings, err) &&
           (same || folder_check_settings(root, similarity, err));
}

static bool read_module(struct model *model, const char *folder, const json_t *module, size_t index,
                        struct error *err)
{
    static const char *const order[] = {".Transformer", ".Pooling", ".Normalize"};
    const char *type = json_string_value(json_object_get(module, "type"));
    const char *path = json_string_value(json_object_get(module, "path"));
    char config[PATH_MAX];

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
        return !*path || error_set(err, ERROR_INVALID,
                                   "the Transformer must lie in the folder "
                                   "itself, not in the path \"%.60s\"",
                                   path);
    snprintf(config, sizeof config, "%s/config.json", path);
    if (index == 1 && !folder_has(folder, config))
        return error_set(err, ERROR_NOT_FOUND, "the Pooling's %.100s is missing", config);
    return folder_read(model, folder, config, index == 1 ? read_pooling : read_normalize, err);
}

static bool read_modules(struct model *model, const char *folder, json_t *root, struct error *err)
{
    size_t count = json_array_size(root);

    for (size_t i = 0; i < count; i++) {
        if (!read_module(model, folder, json_array_get(root, i), i, err))
            return false;
    }
    model->normalizes = count == 3;
    return count >= 2 || error_set(err, ERROR_INVALID, "it must list a Transformer and a Pooling");
}

bool folder_read_modules(struct model *model, const char *folder, struct error *err)
{
    return folder_read(model, folder, "modules.json", read_modules, err) &&
           folder_read(model, folder, "sentence_roberta_config.json", read_transformer, err) &&
           folder_read(model, folder, "sentence_bert_config.json", read_transformer, err) &&
           folder_read(model, folder, "config_sentence_transformers.json", read_general, err);
}
