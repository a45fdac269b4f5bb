#include "folder.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static bool is_set(const json_t *value)
{
    return json_is_true(value) || json_is_number(value) || json_string_length(value) > 0 ||
           json_array_size(value) > 0 || json_object_size(value) > 0;
}

bool folder_check_settings(const json_t *root, const struct fixed_setting *table, struct error *err)
{
    for (; table && table->key; table++) {
        const json_t *value = json_object_get(root, table->key);
        const char *text = json_is_string(value) ? json_string_value(value) : "";

        if (is_set(value) && !table->supported)
            return error_set(err, ERROR_INVALID, "%s is not supported", table->key);
        if (is_set(value) && strcmp(text, table->supported) != 0)
            return error_set(err, ERROR_INVALID, "%s \"%.60s\" is not supported, only \"%s\"",
                             table->key, text, table->supported);
    }
    return true;
}

/* A link that leads nowhere counts, so that it gives an error. */
bool folder_has(const struct model *model, const char *name)
{
    return lstat(path_join(model->folder, name).text, &(struct stat){0}) == 0;
}

bool folder_read(struct model *model, const char *name, const struct fixed_setting *settings,
                 folder_reader *read, struct error *err)
{
    if (!folder_has(model, name))
        return true;

    struct file_path path = path_join(model->folder, name);
    struct buffer text = {0};
    bool ok = file_read(path.text, 16 * MIB, &text, err);

    if (ok) {
        /* `transformers` writes "no limit" as an integer of 31 digits. */
        json_t *root = json_parse(text.data, text.size, &(struct json_limits){32, 500000},
                                  JSON_DECODE_INT_AS_REAL, err);

        ok = (root && folder_check_settings(root, settings, err) &&
              (!read || read(model, root, err))) ||
             error_prefix(err, "%s", path.text);
        json_decref(root);
    }
    buffer_release(&text);
    return ok;
}

bool folder_read_length(struct model *model, const json_t *root, const char *key, struct error *err)
{
    const json_t *value = json_object_get(root, key);
    size_t fewest = tokenizer_overhead(model->tokenizer) + 1, most = model->config.max_tokens;
    double length = json_number_value(value);

    if (!value || json_is_null(value))
        return true;
    if (length < (double)fewest)
        return error_set(err, ERROR_INVALID, "%s must be a number of at least %zu", key, fewest);
    model->default_tokens = length < (double)most ? (size_t)length : most;
    return true;
}
