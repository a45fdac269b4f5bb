/* The files of a model's folder. A setting in them is honoured or refused by name. */
#pragma once

#include "syzencoder/base/macros.h"
#include "syzencoder/model/model.h"

/* A key whose value we cannot follow, unless it is null, false, empty or `supported`. */
struct fixed_setting {
    const char *key;       /* NULL ends a table */
    const char *supported; /* a string, or NULL */
};

bool folder_check_settings(const json_t *root, const struct fixed_setting *table,
                           struct error *err);

bool folder_has(const struct model *model, const char *name);

/* Checks any `settings` in a JSON file, and gives it to any `read`. An absent file is skipped. */
typedef bool folder_reader(struct model *model, json_t *root, struct error *err);
bool folder_read(struct model *model, const char *name, const struct fixed_setting *settings,
                 folder_reader *read, struct error *err);

/* Takes `key` of `root`, if it is set, as the number of tokens that are read by default. */
bool folder_read_length(struct model *model, const json_t *root, const char *key,
                        struct error *err);

/* In tokenizer_config.c and modules.c. */
bool folder_read_tokenizer_config(struct model *model, struct error *err);
bool folder_read_modules(struct model *model, struct error *err);
