/*
 * OUT.state says what made an output and which programs it holds. Its first line is
 * {"format": "syzencoder-state", "version": 3, "settings": {...}}, and each further one is an entry
 * for the result at the same position. docs/cli.md describes every version.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#define JOURNAL_SUFFIX ".state"

enum journal_version {
    JOURNAL_OF_TEXT = 1,
    JOURNAL_WITH_FORM,
    JOURNAL_WITH_TWINS,
    JOURNAL_NEWEST = JOURNAL_WITH_TWINS,
};

/* A program, by short digests. */
struct journal_key {
    uint64_t id;
    uint64_t text;

    /* See syz/twins.h. Both are 0 unless a vector was saved with JOURNAL_WITH_TWINS. */
    uint64_t twins;
    uint32_t length;
};

/* A result, as an entry's checksum covers it. */
struct journal_result {
    struct journal_key key;
    const char *line; /* ends with LF */
    size_t line_size;
    const float *row;
    size_t width; /* 0 if there is no row */
};

struct journal_entry {
    struct journal_key key;
    uint32_t checksum;
    uint32_t checksum_start; /* what the entry's own text adds to it */
};

enum journal_status { JOURNAL_ENTRY, JOURNAL_END, JOURNAL_TORN };

struct journal_key journal_key_of(const char *id, const char *text, size_t size);

/* Fills in the rest of a key. */
bool journal_key_add_twins(struct journal_key *key, const char *text, size_t size,
                           struct error *err);

/* Replaces the file with one of the newest version that has no entries. */
bool journal_create(const char *path, json_t *settings, struct error *err);

/* Reads the first line, and returns a new reference to its settings. */
json_t *journal_read_settings(FILE *file, const char *path, enum journal_version *version,
                              struct error *err);

/* It is ERROR_INVALID if any of `settings` was different in those that were `saved`. */
bool journal_check(json_t *saved, json_t *settings, struct error *err);

enum journal_status journal_read(FILE *file, enum journal_version version,
                                 struct journal_entry *entry);

bool journal_describes(const struct journal_entry *entry, const struct journal_result *result);

bool journal_write(int fd, const char *path, enum journal_version version,
                   const struct journal_result *result, struct error *err);
