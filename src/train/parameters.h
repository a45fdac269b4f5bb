/* The weights that a run trains or saves, and what the optimiser keeps for each. */
#pragma once

#include "syzencoder/model/tensor_group.h"

/* A part is laid out once in each of these. */
enum plane { PLANE_VALUES, PLANE_MEANS, PLANE_SQUARES, PLANE_BEST, PLANE_GRADIENTS, PLANES };

struct group {
    struct tensor_group part;
    bool learns; /* otherwise it is only saved, and has only its values */
    struct pages memory;
    struct group *next;
};

/* A zeroed struct is empty. */
struct parameters {
    struct group *first;
};

/* Every plane starts as zeros. */
struct group *parameters_add(struct parameters *parameters, struct tensor_group part, bool learns,
                             struct error *err);
void parameters_release(struct parameters *parameters);

static inline float *group_plane(const struct group *group, enum plane plane)
{
    return (float *)group->memory.start + (group->learns ? plane * group->part.floats : 0);
}

void parameters_keep_as_best(struct parameters *parameters);

/* Writes the best values under their own names. Takes `metadata`. */
bool parameters_save_best(const struct parameters *parameters, const char *path, json_t *metadata,
                          struct error *err);
