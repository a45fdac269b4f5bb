#include "syzencoder/model/part.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

void part_add(struct part *part, struct shape shape, const char *name_format, ...)
{
    assert(part->count < PART_MOST_TENSORS);

    struct part_tensor *tensor = &part->tensors[part->count++];
    va_list arguments;

    va_start(arguments, name_format);
    vsnprintf(tensor->name, sizeof tensor->name, name_format, arguments);
    va_end(arguments);
    tensor->shape = shape;
    tensor->offset = part->floats;
    part->floats += shape_size(shape);
}

size_t part_count_in(const struct part *part, const struct safetensors *file)
{
    size_t present = 0;

    for (size_t i = 0; i < part->count; i++)
        present += safetensors_find(file, part->tensors[i].name, NULL);
    return present;
}

bool part_check(const struct part *part, const struct safetensors *file, struct error *err)
{
    for (size_t i = 0; i < part->count; i++) {
        if (!safetensors_check(file, part->tensors[i].name, part->tensors[i].shape, err))
            return false;
    }
    return true;
}

bool part_read(const struct part *part, const struct safetensors *file, float *memory,
               struct error *err)
{
    for (size_t i = 0; i < part->count; i++) {
        const struct part_tensor *tensor = &part->tensors[i];

        if (!safetensors_read(file, memory + tensor->offset, tensor->name, tensor->shape, err))
            return false;
    }
    return true;
}

bool part_load(const struct part *part, const struct safetensors *file, struct pages *pages,
               struct error *err)
{
    return (pages->start || pages_map(pages, part->floats, sizeof(float), err)) &&
           part_read(part, file, pages->start, err);
}

void part_list(const struct part *part, struct tensor_list *list, const float *memory)
{
    for (size_t i = 0; i < part->count; i++) {
        const struct part_tensor *tensor = &part->tensors[i];

        tensor_list_add(list, tensor->name, tensor->shape, memory + tensor->offset);
    }
}
