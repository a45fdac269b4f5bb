#include "parameters.h"

#include <stdlib.h>
#include <string.h>

struct group *parameters_add(struct parameters *parameters, struct tensor_group part, bool learns,
                             struct error *err)
{
    struct group *group = memory_new(1, sizeof *group, err);
    struct group **end = &parameters->first;

    if (!group ||
        !pages_map(&group->memory, part.floats, (learns ? PLANES : 1) * sizeof(float), err)) {
        free(group);
        return NULL;
    }
    group->part = part;
    group->learns = learns;
    while (*end)
        end = &(*end)->next;
    return *end = group;
}

void parameters_release(struct parameters *parameters)
{
    while (parameters->first) {
        struct group *group = parameters->first;

        parameters->first = group->next;
        pages_unmap(&group->memory);
        free(group);
    }
}

void parameters_keep_as_best(struct parameters *parameters)
{
    for (const struct group *group = parameters->first; group; group = group->next) {
        if (group->learns)
            memcpy(group_plane(group, PLANE_BEST), group_plane(group, PLANE_VALUES),
                   group->part.floats * sizeof(float));
    }
}

bool parameters_save_best(const struct parameters *parameters, const char *path, json_t *metadata,
                          struct error *err)
{
    struct tensor_list list = {0};

    for (const struct group *group = parameters->first; group; group = group->next)
        tensor_group_list(&group->part, &list, group_plane(group, PLANE_BEST));

    bool ok = safetensors_write(path, &list, metadata, err);
    tensor_list_release(&list);
    return ok;
}
