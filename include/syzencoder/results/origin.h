/* An origin is what a result's line starts with: "id", "source", and a crash's "title". */
#pragma once

#include "syzencoder/base/json.h"

#include <limits.h>
#include <stdint.h>

/*
 * A new object with those members of a record, each taken from `fallback` if the record has none.
 * NULL if `fallback` is, or if memory is out.
 */
json_t *origin_of_record(const json_t *record, json_t *fallback);

/* Where the origin ends in a line that we wrote. A comma follows. */
size_t origin_size(const char *line, size_t size);

/* Parses that much of the line, as the rest may be large. */
json_t *origin_of_line(const char *line, size_t size, struct error *err);

/* Appends the object without its closing brace, so that other members can follow. */
void origin_write(struct buffer *line, json_t *origin);

/* The file that a source names, however its path is spelt. A zeroed struct is no source. */
struct origin_file {
    uint64_t digest;
    bool exists; /* as a regular file, unlike a pipe or one that has moved */
};

/* Remembers the last answer, as a file's programs come together. A zeroed struct is empty. */
struct origin_cache {
    char source[PATH_MAX];
    struct origin_file file;
};

struct origin_file origin_file_of(struct origin_cache *cache, const json_t *origin);

/* A digest of which program of which file this is. */
uint64_t origin_identity(struct origin_cache *cache, const json_t *origin);
