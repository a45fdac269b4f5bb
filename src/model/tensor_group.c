#include "syzencoder/model/tensor_group.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

void tensor_group_add(struct tensor_group *group, struct shape shape, const char *name_format, ...)
{
    assert(group->count < GROUP_MOST_TENSORS);

    struct group_tensor *tensor = &group->tensors[group->count++];
    va_list arguments;

    va_start(arguments, name_format);
    vsnprintf(tensor->name, sizeof tensor->name, name_format, arguments);
    va_end(arguments);
    tensor->shape = shape;
    tensor->offset = group->floats;
    group->floats += shape_size(shape);
}

size_t tensor_group_count_in(const struct tensor_group *group, const struct safetensors *file)
{
    size_t present = 0;

    for (size_t i = 0; i < group->count; i++)
        present += safetensors_find(file, group->tensors[i].name, NULL);
    return present;
}

bool tensor_group_check(const struct tensor_group *group, const struct safetensors *file,
                        struct error *err)
{
    for (size_t i = 0; i < group->count; i++) {
        if (!safetensors_check(file, group->tensors[i].name, group->tensors[i].shape, err))
            return false;
    }
    return true;
}

bool tensor_group_read(const struct tensor_group *group, const struct safetensors *file,
                       float *memory, struct error *err)
{
    for (size_t i = 0; i < group->count; i++) {
        const struct group_tensor *tensor = &group->tensors[i];

        if (!safetensors_read(file, memory + tensor->offset, tensor->name, tensor->shape, err))
            return false;
    }
    return true;
}

bool tensor_group_load(const struct tensor_group *group, const struct safetensors *file,
                       struct pages *pages, struct error *err)
{
    return (pages->start || pages_map(pages, group->floats, sizeof(float), err)) &&
           tensor_group_read(group, file, pages->start, err);
}

void tensor_group_list(const struct tensor_group *group, struct tensor_list *list,
                       const float *memory)
{
    for (size_t i = 0; i < group->count; i++) {
        const struct group_tensor *tensor = &group->tensors[i];

        tensor_list_add(list, tensor->name, tensor->shape, memory + tensor->offset);
    }
}
