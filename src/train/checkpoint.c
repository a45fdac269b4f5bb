/* All that a stopped trainer needs to go on exactly. */
#include "trainer.h"

#include "syzencoder/base/json.h"

#include <string.h>

#define FORMAT       "syzencoder-checkpoint"
#define STATE_KEY    "standing"
#define STATE_FORMAT "{sI sI sI sI sf sI sf sf}"

enum { ARRAYS_PER_GROUP = 4 };

/* Returns one of a group's arrays, and sets `stored` to its tensors as the file names them. */
static float *stored_array(struct tensor_group *stored, const struct parameter_group *group,
                           size_t which)
{
    static const char *const prefixes[ARRAYS_PER_GROUP] = {"values", "means", "squares", "best"};
    float *arrays[] = {group->values, group->first_moments, group->second_moments, group->best};

    *stored = (struct tensor_group){0};
    for (size_t i = 0; i < group->layout.count; i++)
        tensor_group_add(stored, group->layout.tensors[i].shape, "%s/%s", prefixes[which],
                         group->layout.tensors[i].name);
    return arrays[which];
}

/* Takes `value`. Its text keeps every digit, so that a resumed run makes the same choices. */
static json_t *as_text(json_t *value)
{
    struct buffer text = {0};

    json_write_digits(&text, value, 17);

    json_t *string = text.failed ? NULL : json_string(text.data);
    buffer_release(&text);
    return string;
}

bool trainer_save_checkpoint(const struct trainer *trainer, const char *path,
                             const json_t *identity, struct error *err)
{
    const struct trainer_state *s = &trainer->state;
    json_t *state = json_pack(
        STATE_FORMAT, "step", (json_int_t)s->step, "validations", (json_int_t)s->validations,
        "validated_at", (json_int_t)s->validated_at, "fruitless", (json_int_t)s->without_progress,
        "lowest_loss", s->lowest_loss, "best_step", (json_int_t)s->best_step, "best_loss",
        s->best_loss, "best_macro_f1", s->best_macro_f1);
    json_t *own = json_pack("{so so}", "run", as_text(json_incref((json_t *)identity)), STATE_KEY,
                            as_text(state));
    struct tensor_list list = {0};
    struct tensor_group stored;

    for (const struct parameter_group *group = &trainer->groups[trainer->first_trainable];
         group <= trainer->head; group++) {
        for (size_t which = 0; which < ARRAYS_PER_GROUP; which++) {
            const float *array = stored_array(&stored, group, which);

            tensor_group_list(&stored, &list, array);
        }
    }
    return safetensors_write(path, &list, safetensors_own_metadata(FORMAT, own), err);
}

static bool refuse_key(const char *key, struct error *err)
{
    error_set(err, ERROR_INVALID, "it is from a run that differs in its %s", key);
    return error_blame(err, key);
}

static bool check_identity(const struct safetensors *file, int version, const json_t *identity,
                           struct error *err)
{
    json_t *saved = safetensors_metadata_json(file, "run", err);
    const char *key;
    const json_t *value;
    bool same = saved != NULL;

    json_object_foreach (saved, key, value)
        same = same && (json_object_get(identity, key) || refuse_key(key, err));
    json_object_foreach ((json_t *)identity, key, value) {
        if (version > 1 || strcmp(key, CHECKPOINT_LENGTH_KEY) != 0)
            same = same && (json_equal(value, json_object_get(saved, key)) || refuse_key(key, err));
    }
    /* Version 1 cannot tell other data from another length, so it blames neither. */
    if (!same && version == 1)
        error_blame(err, "");
    json_decref(saved);
    return same;
}

static bool read_state(const struct safetensors *file, struct trainer_state *s, struct error *err)
{
    json_t *saved = safetensors_metadata_json(file, STATE_KEY, err);
    json_int_t step, validations, validated_at, without_progress, best_step;

    if (!saved)
        return false;

    bool ok = json_unpack(saved, STATE_FORMAT, "step", &step, "validations", &validations,
                          "validated_at", &validated_at, "fruitless", &without_progress,
                          "lowest_loss", &s->lowest_loss, "best_step", &best_step, "best_loss",
                          &s->best_loss, "best_macro_f1", &s->best_macro_f1) == 0 &&
              (step | validations | validated_at | without_progress | best_step) >= 0;
    json_decref(saved);
    if (!ok)
        return error_set(err, ERROR_INVALID, "its " STATE_KEY " is malformed");
    s->step = (size_t)step;
    s->validations = (size_t)validations;
    s->validated_at = (size_t)validated_at;
    s->without_progress = (size_t)without_progress;
    s->best_step = (size_t)best_step;
    return true;
}

static bool read_arrays(const struct safetensors *file, const struct trainer *trainer,
                        struct error *err)
{
    struct tensor_group stored;

    for (const struct parameter_group *group = &trainer->groups[trainer->first_trainable];
         group <= trainer->head; group++) {
        for (size_t which = 0; which < ARRAYS_PER_GROUP; which++) {
            float *array = stored_array(&stored, group, which);

            if (!tensor_group_read(&stored, file, array, err))
                return false;
        }
    }
    return true;
}

bool trainer_load_checkpoint(struct trainer *trainer, const char *path, const json_t *identity,
                             struct error *err)
{
    struct safetensors *file = safetensors_open(path, path, err);

    if (!file)
        return false;

    int version = safetensors_check_format(file, FORMAT, err);
    bool ok = version > 0 && check_identity(file, version, identity, err) &&
              read_state(file, &trainer->state, err);
    ok = ok ? read_arrays(file, trainer, err) : error_prefix(err, "%s", path);
    safetensors_close(file);
    return ok;
}
