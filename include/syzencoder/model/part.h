/* A few named tensors that are read, trained and saved together, and lie end to end in memory. */
#pragma once

#include "syzencoder/base/memory.h"
#include "syzencoder/model/safetensors.h"

enum { PART_MOST_TENSORS = 16 };

struct part_tensor {
    char name[TENSOR_NAME_SIZE];
    struct shape shape;
    size_t offset; /* in floats */
};

/* A zeroed struct is empty. */
struct part {
    struct part_tensor tensors[PART_MOST_TENSORS];
    size_t count;
    size_t floats;
};

void part_add(struct part *part, struct shape shape, const char *name_format, ...) PRINTF_LIKE(3);

/* How many of the part's tensors the file has. */
size_t part_count_in(const struct part *part, const struct safetensors *file);

/* That the file has them all, in their shapes. */
bool part_check(const struct part *part, const struct safetensors *file, struct error *err);

bool part_read(const struct part *part, const struct safetensors *file, float *memory,
               struct error *err);

/* The same, into pages that are either unmapped or hold an earlier part of this size. */
bool part_load(const struct part *part, const struct safetensors *file, struct pages *pages,
               struct error *err);

/* Adds the tensors, which lie at `memory`, to those to be written. */
void part_list(const struct part *part, struct tensor_list *list, const float *memory);
