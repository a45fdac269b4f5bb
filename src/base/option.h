/* One option of a table, as the readers of flags, variables and files see it. */
#pragma once

#include "syzencoder/base/options.h"

struct option_field {
    const struct option_group *group;
    const struct option_spec *spec;
    void *value;
};

/* Lists the options of all groups in order, and then a zeroed field. Returns `out`. */
const struct option_field *option_fields(struct option_field out[OPTIONS_MOST + 1],
                                         const struct option_group *groups);

/* The caller adds to an error where `text` came from. */
bool option_set(const struct option_field *field, const char *text, struct error *err);

/* Writes the choices as "a, b or c". */
void option_list_choices(char *out, size_t size, const struct option_spec *spec);

bool options_read_file(const struct option_field *fields, const char *path, struct error *err);

/* Whether its flag needs no value. */
static inline bool option_is_switch(const struct option_spec *spec)
{
    return spec->type == OPTION_SWITCH || spec->type == OPTION_TRISTATE;
}
