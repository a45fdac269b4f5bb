/* A few named tensors that are read, trained and saved together, and lie end to end in memory. */
#pragma once

#include "syzencoder/base/memory.h"
#include "syzencoder/model/safetensors.h"

enum { GROUP_MOST_TENSORS = 16 };

struct group_tensor {
    char name[TENSOR_NAME_SIZE];
    struct shape shape;
    size_t offset; /* in floats */
};

/* A zeroed struct is empty. */
struct tensor_group {
    struct group_tensor tensors[GROUP_MOST_TENSORS];
    size_t count;
    size_t floats;
};

void tensor_group_add(struct tensor_group *group, struct shape shape, const char *name_format, ...)
    PRINTF_LIKE(3);

/* How many of the group's tensors the file has. */
size_t tensor_group_count_in(const struct tensor_group *group, const struct safetensors *file);

/* Checks that the file has them all, in their shapes. */
bool tensor_group_check(const struct tensor_group *group, const struct safetensors *file,
                        struct error *err);

bool tensor_group_read(const struct tensor_group *group, const struct safetensors *file,
                       float *memory, struct error *err);

/* The same, into pages that are either unmapped or hold an earlier group of this size. */
bool tensor_group_load(const struct tensor_group *group, const struct safetensors *file,
                       struct pages *pages, struct error *err);

/* Adds the tensors, which lie at `memory`, to those to be written. */
void tensor_group_list(const struct tensor_group *group, struct tensor_list *list,
                       const float *memory);
