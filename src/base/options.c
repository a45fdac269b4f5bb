/* Defaults, variables and flags, and the order in which they and the file apply. */
#include "option.h"

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/environment.h"
#include "syzencoder/base/memory.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

/* getopt_long() reports a long flag as this plus its index, clear of every letter. */
enum { FIRST_LONG_FLAG = 256 };

static bool apply_defaults(const struct option_group *groups, struct error *err)
{
    for (struct option_field field = option_first(groups); field.spec; option_next(&field)) {
        option_clear(field);
        if (field.spec->fallback && !option_set(field, field.spec->fallback, err))
            return error_prefix(err, "the default of --%s", field.spec->name);
    }
    return true;
}

static bool apply_variable(struct option_field field, struct error *err)
{
    char name[96];

    snprintf(name, sizeof name, "SYZENCODER_%s", field.spec->name);
    for (char *c = name; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));

    const char *text = environment_get(name, NULL);
    return !text || option_set(field, text, err) || error_prefix(err, "%s", name);
}

static bool apply_environment(const struct option_group *groups, struct error *err)
{
    for (struct option_field field = option_first(groups); field.spec; option_next(&field)) {
        if (!field.spec->flag_only && !apply_variable(field, err))
            return false;
    }
    return true;
}

static void describe_flags(const struct option_group *groups, struct option *flags,
                           struct buffer *letters)
{
    buffer_puts(letters, ":");
    for (struct option_field field = option_first(groups); field.spec; option_next(&field)) {
        bool is_switch = field.spec->type == OPTION_SWITCH;

        flags[field.index] = (struct option){
            .name = field.spec->name,
            .has_arg = is_switch ? optional_argument : required_argument,
            .val = FIRST_LONG_FLAG + (int)field.index,
        };
        if (field.spec->letter)
            buffer_printf(letters, "%c%s", field.spec->letter, is_switch ? "" : ":");
    }
}

static struct option_field find_flag(const struct option_group *groups, int code)
{
    for (struct option_field field = option_first(groups); field.spec; option_next(&field)) {
        if (code == FIRST_LONG_FLAG + (int)field.index || code == field.spec->letter)
            return field;
    }
    return (struct option_field){0};
}

/* Takes what getopt_long() has just returned, with the globals that it set. */
static bool apply_flag(const struct option_group *groups, int code, char **argv, struct error *err)
{
    const char *written = argv[optind - (optarg == argv[optind - 1] ? 2 : 1)];
    size_t length = strcspn(written, "=");
    struct option_field field = find_flag(groups, code);

    if (code == ':')
        return error_set(err, ERROR_INVALID, "%s needs a value", written);
    if (code == '?' && optopt)
        return error_set(err, ERROR_INVALID, "unknown flag -%c", optopt);
    if (!field.spec)
        return error_set(err, ERROR_INVALID, "unknown flag %.*s", (int)length, written);
    /* A script that abbreviates a flag would break on the day a similar flag is added. */
    if (code >= FIRST_LONG_FLAG && length != strlen("--") + strlen(field.spec->name))
        return error_set(err, ERROR_INVALID, "unknown flag %.*s; did you mean --%s?", (int)length,
                         written, field.spec->name);
    return option_set(field, optarg ? optarg : "true", err) ||
           error_prefix(err, "--%s", field.spec->name);
}

static bool apply_flags(const struct option_group *groups, int argc, char **argv, struct error *err)
{
    struct option *flags = memory_new(option_count(groups) + 1, sizeof *flags, err);
    struct buffer letters = {0};

    if (!flags)
        return false;
    describe_flags(groups, flags, &letters);

    bool ok = buffer_check(&letters, err);
    optind = 0; /* not 1, so that getopt forgets an earlier scan */
    for (int code; ok && (code = getopt_long(argc, argv, letters.data, flags, NULL)) != -1;)
        ok = apply_flag(groups, code, argv, err);
    buffer_release(&letters);
    free(flags);
    return ok;
}

static bool take_operands(int argc, char **argv, struct operands *operands, struct error *err)
{
    if (operands)
        *operands = (struct operands){argv + optind, (size_t)(argc - optind)};
    else if (optind < argc)
        return error_set(err, ERROR_INVALID, "unexpected argument '%s'", argv[optind]);
    return true;
}

bool options_parse(const struct option_group *groups, int argc, char **argv,
                   struct operands *operands, struct error *err)
{
    return apply_defaults(groups, err) && apply_environment(groups, err) &&
           apply_flags(groups, argc, argv, err) && take_operands(argc, argv, operands, err);
}

bool options_parse_with_file(const struct option_group *groups, const char *path, int argc,
                             char **argv, struct error *err)
{
    return apply_defaults(groups, err) && options_read_file(groups, path, err) &&
           apply_environment(groups, err) && apply_flags(groups, argc, argv, err) &&
           take_operands(argc, argv, NULL, err);
}

void options_release(const struct option_group *groups)
{
    for (struct option_field field = option_first(groups); field.spec; option_next(&field)) {
        if (field.spec->type == OPTION_TEXT)
            option_clear(field);
    }
}
