/*
 * OUT.state says what made an output and which programs it holds. Its first line is
 * {"format": "syzencoder-state", "version": 4, "settings": {...}}, and each further one is an entry
 * for the result at the same position. docs/internals/formats.md describes every version.
 */
#pragma once

#include "syzencoder/syz/traits.h"

#include <jansson.h>
#include <stdio.h>

#define JOURNAL_SUFFIX ".state"

/* The setting whose number rises when a release computes other results from the same options. */
#define JOURNAL_ARITHMETIC "arithmetic"

/* Older versions are read, and never written. */
enum { JOURNAL_VERSION = 4, JOURNAL_LONGEST_ENTRY = 96 };

/* What a journal knows of a program. */
struct journal_key {
    uint64_t id, text;    /* short digests */
    struct traits traits; /* only from embed */
    bool has_coverage;    /* in its record; likewise */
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
    char text[JOURNAL_LONGEST_ENTRY];
    size_t summed; /* how much of that the checksum covers */
};

enum journal_status { JOURNAL_ENTRY, JOURNAL_END, JOURNAL_TORN };

void journal_write_header(struct buffer *out, json_t *settings);
void journal_write_entry(struct buffer *out, const struct journal_result *result);

/* Returns a new reference to the first line's settings, with those that its version implies. */
json_t *journal_read_header(FILE *file, const char *path, int *version, struct error *err);

enum journal_status journal_read_entry(FILE *file, int version, struct journal_entry *entry);

/* It is ERROR_INVALID if any of `settings` was different in those that were `saved`. */
bool journal_check(json_t *saved, json_t *settings, struct error *err);

/* Whether the same options gave other results in the release that `saved` these. */
bool journal_is_outdated(const json_t *saved, const json_t *settings);

bool journal_describes(const struct journal_entry *entry, const struct journal_result *result);
