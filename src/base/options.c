/* Setting options from text: defaults, variables and flags, and the order in which they apply. */
#include "option.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* getopt_long() reports a long flag as this plus its index, clear of every letter. */
enum { FIRST_LONG_FLAG = 256 };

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

static bool set_tristate(enum tristate *value, const char *text, struct error *err)
{
    bool on = false, ok = set_switch(&on, text, err);

    *value = on ? TRISTATE_TRUE : TRISTATE_FALSE;
    return ok;
}

static bool set_text(char **value, const char *text, struct error *err)
{
    free(*value);
    *value = *text ? memory_copy(text, strlen(text), err) : NULL;
    return *value || !*text;
}

static bool add_to_list(struct option_list *list, const char *text, struct error *err)
{
    char **values =
        memory_grow(list->values, &list->capacity, list->count + 1, sizeof *values, err);

    if (!values)
        return false;
    list->values = values;
    values[list->count] = memory_copy(text, strlen(text), err);
    return values[list->count++] != NULL;
}

static void release_list(struct option_list *list)
{
    while (list->count > 0)
        free(list->values[--list->count]);
    free(list->values);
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

bool option_set(const struct option_field *field, const char *text, struct error *err)
{
    switch (field->spec->type) {
    case OPTION_SWITCH:
        return set_switch(field->value, text, err);
    case OPTION_TRISTATE:
        return set_tristate(field->value, text, err);
    case OPTION_TEXT:
        return set_text(field->value, text, err);
    case OPTION_COUNT:
        return set_count(field->spec, field->value, text, err);
    case OPTION_REAL:
        return set_real(field->spec, field->value, text, err);
    case OPTION_CHOICE:
        return set_choice(field->spec, field->value, text, err);
    case OPTION_LIST:
        return add_to_list(field->value, text, err);
    }
    __builtin_unreachable();
}

/* Zeroes the field, freeing any text. */
static void option_clear(const struct option_field *field)
{
    static const size_t sizes[] = {
        [OPTION_SWITCH] = sizeof(bool),
        [OPTION_TEXT] = sizeof(char *),
        [OPTION_COUNT] = sizeof(size_t),
        [OPTION_REAL] = sizeof(double),
        [OPTION_CHOICE] = sizeof(int),
        [OPTION_LIST] = sizeof(struct option_list),
        [OPTION_TRISTATE] = sizeof(enum tristate),
    };

    if (field->spec->type == OPTION_TEXT)
        free(*(char **)field->value);
    if (field->spec->type == OPTION_LIST)
        release_list(field->value);
    memset(field->value, 0, sizes[field->spec->type]);
    if (field->spec->optional && field->spec->type == OPTION_REAL)
        *(double *)field->value = NAN;
    if (field->spec->optional && field->spec->type == OPTION_CHOICE)
        *(int *)field->value = -1;
}

void option_list_choices(char *out, size_t size, const struct option_spec *spec)
{
    size_t used = 0;

    for (size_t i = 0; spec->choices[i] && used < size; i++) {
        const char *joint = i == 0 ? "" : spec->choices[i + 1] ? ", " : " or ";

        used += (size_t)snprintf(out + used, size - used, "%s%s", joint, spec->choices[i]);
    }
}

const struct option_field *option_fields(struct option_field out[OPTIONS_MOST + 1],
                                         const struct option_group *groups)
{
    size_t count = 0;

    for (const struct option_group *group = groups; group->specs; group++) {
        for (const struct option_spec *spec = group->specs; spec->name; spec++) {
            assert(count < OPTIONS_MOST);
            out[count++] =
                (struct option_field){group, spec, (char *)group->settings + spec->offset};
        }
    }
    out[count] = (struct option_field){0};
    return out;
}

static bool apply_defaults(const struct option_field *fields, struct error *err)
{
    for (const struct option_field *field = fields; field->spec; field++) {
        option_clear(field);
        if (field->spec->fallback && !option_set(field, field->spec->fallback, err))
            return error_prefix(err, "the default of --%s", field->spec->name);
    }
    return true;
}

static bool apply_environment(const struct option_field *fields, struct error *err)
{
    for (const struct option_field *field = fields; field->spec; field++) {
        char name[96];

        snprintf(name, sizeof name, "SYZENCODER_%s", field->spec->name);
        for (char *c = name; *c; c++)
            *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));

        const char *text = field->spec->flag_only ? NULL : environment_get(name, NULL);
        if (text && !option_set(field, text, err))
            return error_prefix(err, "%s", name);
    }
    return true;
}

/* Both outputs start zeroed. */
static void describe_flags(const struct option_field *fields, struct option *flags, char *letters)
{
    *letters++ = ':';
    for (int i = 0; fields[i].spec; i++) {
        const struct option_spec *spec = fields[i].spec;
        int has_arg = option_is_switch(spec) ? optional_argument : required_argument;

        flags[i] = (struct option){spec->name, has_arg, .val = FIRST_LONG_FLAG + i};
        if (spec->letter)
            *letters++ = spec->letter;
        if (spec->letter && has_arg == required_argument)
            *letters++ = ':';
    }
}

static bool is_on(const struct option_field *field)
{
    return field->spec->type == OPTION_SWITCH ? *(bool *)field->value
                                              : *(enum tristate *)field->value == TRISTATE_TRUE;
}

/* Takes what getopt_long() has just returned, with the globals that it set. */
static bool apply_flag(const struct option_field *fields, int code, char **argv, bool *given,
                       struct error *err)
{
    const char *written = argv[optind - (optarg == argv[optind - 1] ? 2 : 1)];
    size_t length = strcspn(written, "=");
    const struct option_field *field = fields;

    while (field->spec && code != FIRST_LONG_FLAG + (field - fields) && code != field->spec->letter)
        field++;
    if (code == ':')
        return error_set(err, ERROR_INVALID, "%s needs a value", written);
    if (code == '?' && optopt)
        return error_set(err, ERROR_INVALID, "unknown flag -%c", optopt);
    if (!field->spec)
        return error_set(err, ERROR_INVALID, "unknown flag %.*s", (int)length, written);
    /* A script that abbreviates a flag would break on the day a similar flag is added. */
    if (code >= FIRST_LONG_FLAG && length != strlen("--") + strlen(field->spec->name))
        return error_set(err, ERROR_INVALID, "unknown flag %.*s; did you mean --%s?", (int)length,
                         written, field->spec->name);
    /* The second value would silently replace the first. A bare switch may be repeated. */
    if (given[field - fields] && field->spec->type != OPTION_LIST && (optarg || !is_on(field)))
        return error_set(err, ERROR_INVALID, "--%s is given twice", field->spec->name);
    given[field - fields] = true;
    return option_set(field, optarg ? optarg : "true", err) ||
           error_prefix(err, "--%s", field->spec->name);
}

const char *operands_find_flag(struct operands operands, const struct option_spec *table)
{
    struct option_field fields[OPTIONS_MOST + 1];

    for (const struct option_field *field = option_fields(fields, operands.groups); field->spec;
         field++) {
        if (field->group->specs == table && operands.given[field - fields])
            return field->spec->name;
    }
    return NULL;
}

/* Leaves `optind` at the first operand. */
static bool apply_flags(const struct option_field *fields, int argc, char **argv, bool *given,
                        struct error *err)
{
    struct option flags[OPTIONS_MOST + 1] = {0};
    char letters[2 * OPTIONS_MOST + 2] = "";

    describe_flags(fields, flags, letters);
    optind = 0; /* not 1, so that getopt forgets an earlier scan */
    for (int code; (code = getopt_long(argc, argv, letters, flags, NULL)) != -1;) {
        if (!apply_flag(fields, code, argv, given, err))
            return false;
    }
    return true;
}

/* `path` and `operands` may be NULL. */
static bool parse(const struct option_group *groups, const char *path, int argc, char **argv,
                  struct operands *operands, struct error *err)
{
    struct option_field fields[OPTIONS_MOST + 1];
    struct operands found = {.groups = groups};

    option_fields(fields, groups);
    if (!apply_defaults(fields, err) || (path && !options_read_file(fields, path, err)) ||
        !apply_environment(fields, err) || !apply_flags(fields, argc, argv, found.given, err))
        return false;
    found.values = argv + optind;
    found.count = (size_t)(argc - optind);
    if (operands)
        *operands = found;
    return operands || found.count == 0 ||
           error_set(err, ERROR_INVALID, "unexpected argument '%s'", found.values[0]);
}

bool options_parse(const struct option_group *groups, int argc, char **argv,
                   struct operands *operands, struct error *err)
{
    return parse(groups, NULL, argc, argv, operands, err);
}

bool options_parse_with_file(const struct option_group *groups, const char *path, int argc,
                             char **argv, struct error *err)
{
    return parse(groups, path, argc, argv, NULL, err);
}

void options_release(const struct option_group *groups)
{
    struct option_field fields[OPTIONS_MOST + 1];

    for (const struct option_field *field = option_fields(fields, groups); field->spec; field++) {
        if (field->spec->type == OPTION_TEXT || field->spec->type == OPTION_LIST)
            option_clear(field);
    }
}
