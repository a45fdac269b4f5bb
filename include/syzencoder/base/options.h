/*
 * Flags, environment variables, configuration keys and help, all from one table. The option
 * "cache-mb" is the flag --cache-mb, the variable SYZENCODER_CACHE_MB and the key cache-mb.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>
#include <stdio.h>

enum { OPTIONS_MOST = 128 }; /* in one list of groups */

/* A switch that may also be left to whoever reads it. */
enum tristate { TRISTATE_UNSET, TRISTATE_FALSE, TRISTATE_TRUE };

enum option_type {
    OPTION_SWITCH,   /* bool */
    OPTION_TRISTATE, /* enum tristate, written as a switch */
    OPTION_TEXT,     /* char *, owned by the settings; NULL when unset or empty */
    OPTION_COUNT,    /* size_t */
    OPTION_REAL,     /* double */
    OPTION_CHOICE,   /* an enum or int: the index into `choices` */
    OPTION_LIST,     /* struct option_list: a flag that may be repeated */
};

/* Owned by the settings. */
struct option_list {
    char **values;
    size_t count, capacity;
};

/* A table of these ends with a zeroed entry. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that tables read best */
struct option_spec {
    const char *name;
    enum option_type type;
    size_t offset;              /* of its field in the settings */
    const char *argument;       /* what the help calls its value, such as "FILE" */
    const char *fallback;       /* the default, as a user would write it; NULL for zero */
    const char *help;           /* one sentence */
    double minimum, maximum;    /* for counts and reals; a maximum of 0 is none */
    const char *const *choices; /* ends with NULL */
    char letter;                /* a short flag, or 0 */
    bool flag_only;             /* neither a variable nor a key */
    bool optional;              /* where zero is a value: unset, a real is NAN and a choice -1 */
};

/* A table, the heading it has in the help, and the struct it fills. Lists end with a zeroed one. */
struct option_group {
    const char *title;
    const struct option_spec *specs;
    void *settings;
};

struct operands {
    char **values; /* points into argv */
    size_t count;
    const struct option_group *groups;
    bool given[OPTIONS_MOST]; /* whether each option came as a flag */
};

/* The name of a flag from `table` that came with the operands, or NULL. */
const char *operands_find_flag(struct operands operands, const struct option_spec *table);

/*
 * Fills the settings from the defaults, then the environment, then the flags. `argv[0]` is skipped.
 * What is no flag goes to `operands`, or is an error if that is NULL. The settings start zeroed,
 * and need options_release() after a failure too. An empty variable counts as unset, and a flag
 * with one value may come only once.
 */
bool options_parse(const struct option_group *groups, int argc, char **argv,
                   struct operands *operands, struct error *err);

/* The same, with the file at `path` applied between the defaults and the environment. */
bool options_parse_with_file(const struct option_group *groups, const char *path, int argc,
                             char **argv, struct error *err);

/* Frees the text in the settings. Either parser may be called again without it. */
void options_release(const struct option_group *groups);

void options_print_help(FILE *out, const struct option_group *groups);

/* Prints a configuration file that explains every key and leaves each at its default. */
void options_print_config(FILE *out, const struct option_group *groups);
