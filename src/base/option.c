#include "option.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool set_switch(bool *value, const char *text, struct error *err)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *value = i % 2 == 1;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID, "expected true or false, not '%s'", text);
}

static bool set_text(char **value, const char *text, struct error *err)
{
    free(*value);
    *value = *text ? memory_copy(text, strlen(text), err) : NULL;
    return *value || !*text;
}

static bool check_range(const struct option_spec *spec, double number, const char *text,
                        struct error *err)
{
    if (number < spec->minimum)
        return error_set(err, ERROR_INVALID, "must be at least %.15g, not %s", spec->minimum, text);
    if (spec->maximum != 0 && number > spec->maximum)
        return error_set(err, ERROR_INVALID, "must be at most %.15g, not %s", spec->maximum, text);
    return true;
}

static bool set_count(const struct option_spec *spec, size_t *value, const char *text,
                      struct error *err)
{
    char *end;

    errno = 0;
    *value = strtoul(text, &end, 10);
    /* strtoul() would take a minus sign, and wrap. */
    if (!isdigit((unsigned char)*text) || *end)
        return error_set(err, ERROR_INVALID, "expected a whole number with no sign, not '%s'",
                         text);
    if (errno == ERANGE)
        return error_set(err, ERROR_INVALID, "%s is too large", text);
    return check_range(spec, (double)*value, text, err);
}

static bool set_real(const struct option_spec *spec, double *value, const char *text,
                     struct error *err)
{
    char *end;

    *value = strtod(text, &end);
    if (end == text || *end || !isfinite(*value))
        return error_set(err, ERROR_INVALID, "expected a number, not '%s'", text);
    return check_range(spec, *value, text, err);
}

static bool set_choice(const struct option_spec *spec, int *value, const char *text,
                       struct error *err)
{
    char choices[256];

    for (int i = 0; spec->choices[i]; i++) {
        if (strcasecmp(text, spec->choices[i]) == 0) {
            *value = i;
            return true;
        }
    }
    option_list_choices(choices, sizeof choices, spec);
    return error_set(err, ERROR_INVALID, "expected %s, not '%s'", choices, text);
}

bool option_set(struct option_field field, const char *text, struct error *err)
{
    switch (field.spec->type) {
    case OPTION_SWITCH:
        return set_switch(field.value, text, err);
    case OPTION_TEXT:
        return set_text(field.value, text, err);
    case OPTION_COUNT:
        return set_count(field.spec, field.value, text, err);
    case OPTION_REAL:
        return set_real(field.spec, field.value, text, err);
    case OPTION_CHOICE:
        return set_choice(field.spec, field.value, text, err);
    }
    __builtin_unreachable();
}

void option_clear(struct option_field field)
{
    static const size_t sizes[] = {
        [OPTION_SWITCH] = sizeof(bool),  [OPTION_TEXT] = sizeof(char *),
        [OPTION_COUNT] = sizeof(size_t), [OPTION_REAL] = sizeof(double),
        [OPTION_CHOICE] = sizeof(int),
    };

    if (field.spec->type == OPTION_TEXT)
        free(*(char **)field.value);
    memset(field.value, 0, sizes[field.spec->type]);
}

void option_list_choices(char *out, size_t size, const struct option_spec *spec)
{
    size_t used = 0;

    for (size_t i = 0; spec->choices[i] && used < size; i++) {
        const char *joint = i == 0 ? "" : spec->choices[i + 1] ? ", " : " or ";

        used += (size_t)snprintf(out + used, size - used, "%s%s", joint, spec->choices[i]);
    }
}

static void enter_group(struct option_field *field, const struct option_group *group)
{
    while (group->specs && !group->specs->name)
        group++;
    field->group = group;
    field->spec = group->specs;
    field->value = field->spec ? (char *)group->settings + field->spec->offset : NULL;
}

struct option_field option_first(const struct option_group *groups)
{
    struct option_field field = {0};

    enter_group(&field, groups);
    return field;
}

void option_next(struct option_field *field)
{
    field->index++;
    field->spec++;
    if (field->spec->name)
        field->value = (char *)field->group->settings + field->spec->offset;
    else
        enter_group(field, field->group + 1);
}

size_t option_count(const struct option_group *groups)
{
    size_t count = 0;

    for (struct option_field field = option_first(groups); field.spec; option_next(&field))
        count++;
    return count;
}
