#include "syzencoder/model/coverage_head.h"

#include "syzencoder/base/json.h"

#include <stdlib.h>
#include <string.h>

#define VERSION_KEY  "syzencoder_coverage_version"
#define HEAD_VERSION "1"
#define NAMES_KEY    "syzencoder_coverage_functions"

struct tensor_group coverage_head_tensors(size_t count, size_t width)
{
    struct tensor_group group = {0};

    tensor_group_add(&group, matrix_shape(count, width), "coverage.weight");
    tensor_group_add(&group, vector_shape(count), "coverage.bias");
    return group;
}

/* Metadata holds only strings, so the list is there as JSON text. */
json_t *coverage_head_metadata(const struct coverage_head *head)
{
    json_t *names = json_array();

    for (size_t row = 0; row < head->count; row++)
        json_append(&names, json_string(head->names[row]));
    return json_pack("{ss so}", VERSION_KEY, HEAD_VERSION, NAMES_KEY, json_stringify(names));
}

static bool read_names(struct coverage_head *head, const char *text, struct error *err)
{
    head->name_list = json_parse(text, strlen(text), &(struct json_limits){2, SIZE_MAX}, 0, err);
    if (!head->name_list)
        return false;

    size_t count = json_array_size(head->name_list);
    if (count == 0)
        return error_set(err, ERROR_INVALID, "expected a list of names");
    head->names = memory_new(count, sizeof *head->names, err);
    if (!head->names)
        return false;
    for (size_t i = 0; i < count; i++) {
        head->names[i] = json_string_value(json_array_get(head->name_list, i));
        if (!head->names[i] || (i > 0 && strcmp(head->names[i - 1], head->names[i]) >= 0))
            return error_set(err, ERROR_INVALID, "entry %zu is no name, or is out of order", i);
    }
    head->count = count;
    return true;
}

bool coverage_head_load(struct coverage_head *head, const struct model *model, struct error *err)
{
    const char *file_name = safetensors_display_name(model->file);
    const char *version = safetensors_metadata(model->file, VERSION_KEY);
    const char *names = safetensors_metadata(model->file, NAMES_KEY);

    *head = (struct coverage_head){.width = model->config.hidden};
    if (!version)
        return true;
    if (strcmp(version, HEAD_VERSION) != 0)
        return error_set(
            err, ERROR_INVALID,
            "%s: its coverage head is of version %.20s, and this release reads only %s", file_name,
            version, HEAD_VERSION);
    if (!read_names(head, names ? names : "[]", err))
        return error_prefix(err, "%s: " NAMES_KEY, file_name);

    struct tensor_group group = coverage_head_tensors(head->count, head->width);
    if (!tensor_group_check(&group, model->file, err))
        return false;
    head->weights = memory_new(group.floats, sizeof(float), err);
    if (!head->weights)
        return false;
    head->bias = head->weights + head->count * head->width;
    return tensor_group_read(&group, model->file, head->weights, err);
}

void coverage_head_release(struct coverage_head *head)
{
    free(head->weights);
    free((void *)head->names);
    json_decref(head->name_list);
    *head = (struct coverage_head){0};
}

static int by_name(const void *name, const void *entry)
{
    return strcmp(name, *(const char *const *)entry);
}

bool coverage_head_find(const struct coverage_head *head, const char *function, size_t *row)
{
    const char **found = head->count > 0
                             ? bsearch(function, head->names, head->count, sizeof *found, by_name)
                             : NULL;

    if (found)
        *row = (size_t)(found - head->names);
    return found != NULL;
}
