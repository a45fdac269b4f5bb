#include "checkpoint.h"

#include "syzencoder/base/json.h"

#include <stdlib.h>
#include <string.h>

#define FORMAT         "syzencoder-checkpoint"
#define FORMAT_VERSION "1"
#define STANDING       "{sI sI sI sI sf sI sf sf}"

enum { SAVED_PLANES = PLANE_GRADIENTS };

static struct tensor_group plane_tensors(const struct group *group, enum plane plane)
{
    static const char *const names[SAVED_PLANES] = {[PLANE_VALUES] = "values",
                                                    [PLANE_MEANS] = "means",
                                                    [PLANE_SQUARES] = "squares",
                                                    [PLANE_BEST] = "best"};
    struct tensor_group part = {0};

    for (size_t i = 0; group->learns && i < group->part.count; i++)
        tensor_group_add(&part, group->part.tensors[i].shape, "%s/%s", names[plane],
                         group->part.tensors[i].name);
    return part;
}

/* Metadata holds only strings. These keep every digit, so a resumed run makes the same choices. */
static json_t *as_text(const json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);
    json_t *string = json_string(text);

    free(text);
    return string;
}

static json_t *from_text(const struct safetensors *file, const char *key, struct error *err)
{
    const char *text = safetensors_metadata(file, key);
    json_t *value = json_parse(text ? text : "", text ? strlen(text) : 0,
                               &(struct json_limits){8, 100000}, 0, err);

    if (!value)
        error_prefix(err, "%s", key);
    return value;
}

bool checkpoint_save(const char *path, const json_t *identity, const struct standing *s,
                     const struct parameters *parameters, struct error *err)
{
    json_t *standing = json_pack(
        STANDING, "step", (json_int_t)s->step, "validations", (json_int_t)s->validations,
        "validated_at", (json_int_t)s->validated_at, "fruitless", (json_int_t)s->fruitless,
        "lowest_loss", s->lowest_loss, "best_step", (json_int_t)s->best_step, "best_loss",
        s->best.loss, "best_macro_f1", s->best.macro_f1);
    json_t *metadata =
        json_pack("{ss ss so so}", "format", FORMAT, "format_version", FORMAT_VERSION, "run",
                  as_text(identity), "standing", as_text(standing));
    struct tensor_list list = {0};

    for (const struct group *group = parameters->first; group; group = group->next) {
        for (enum plane plane = 0; plane < (enum plane)SAVED_PLANES; plane++) {
            struct tensor_group part = plane_tensors(group, plane);

            tensor_group_list(&part, &list, group_plane(group, plane));
        }
    }

    bool ok = safetensors_write(path, &list, metadata, err);
    tensor_list_release(&list);
    json_decref(standing);
    return ok;
}

static bool check_identity(const struct safetensors *file, const json_t *identity,
                           struct error *err)
{
    json_t *saved = from_text(file, "run", err);
    const char *key;
    const json_t *value;
    bool same = saved != NULL;

    json_object_foreach ((json_t *)identity, key, value) {
        if (same && !json_equal(value, json_object_get(saved, key)))
            same = error_set(err, ERROR_INVALID, "it is from a run that differs in its %s", key);
    }
    json_decref(saved);
    return same;
}

static bool read_standing(const struct safetensors *file, struct standing *s, struct error *err)
{
    json_t *saved = from_text(file, "standing", err);
    json_int_t step, validations, validated_at, fruitless, best_step;

    if (!saved)
        return false;

    bool ok = json_unpack(saved, STANDING, "step", &step, "validations", &validations,
                          "validated_at", &validated_at, "fruitless", &fruitless, "lowest_loss",
                          &s->lowest_loss, "best_step", &best_step, "best_loss", &s->best.loss,
                          "best_macro_f1", &s->best.macro_f1) == 0 &&
              (step | validations | validated_at | fruitless | best_step) >= 0;
    json_decref(saved);
    if (!ok)
        return error_set(err, ERROR_INVALID, "its standing is malformed");
    s->step = (size_t)step;
    s->validations = (size_t)validations;
    s->validated_at = (size_t)validated_at;
    s->fruitless = (size_t)fruitless;
    s->best_step = (size_t)best_step;
    return true;
}

static bool read_planes(const struct safetensors *file, struct parameters *parameters,
                        struct error *err)
{
    for (const struct group *group = parameters->first; group; group = group->next) {
        for (enum plane plane = 0; plane < (enum plane)SAVED_PLANES; plane++) {
            struct tensor_group part = plane_tensors(group, plane);

            if (!tensor_group_read(&part, file, group_plane(group, plane), err))
                return false;
        }
    }
    return true;
}

static bool read_metadata(const struct safetensors *file, const json_t *identity,
                          struct standing *standing, struct error *err)
{
    return (safetensors_check_format(file, FORMAT, FORMAT_VERSION, err) &&
            check_identity(file, identity, err) && read_standing(file, standing, err)) ||
           error_prefix(err, "%s", safetensors_label(file));
}

bool checkpoint_load(const char *path, const json_t *identity, struct standing *standing,
                     struct parameters *parameters, struct error *err)
{
    struct safetensors *file = safetensors_open(path, path, err);
    bool ok =
        file && read_metadata(file, identity, standing, err) && read_planes(file, parameters, err);

    safetensors_close(file);
    return ok;
}
