/*
 * Saved results. Each is one JSON line and, if the path ends in .npy, one row of that matrix,
 * [count][width] in float32; the lines are then in PATH.ids.jsonl. A regular file has a journal
 * beside it, so that a later run goes on after the last whole result, however the earlier one
 * ended.
 */
#pragma once

#include "syzencoder/base/digest.h"
#include "syzencoder/base/json.h"
#include "syzencoder/search/journal.h"

#define STORE_IDS_SUFFIX ".ids.jsonl"

/* The same for every shape, so that the header can be rewritten in place. */
#define NPY_HEADER_SIZE 128

enum store_part { STORE_ROWS, STORE_LINES, STORE_JOURNAL, STORE_PARTS };

struct store_file {
    char *path; /* NULL if the store lacks this part */
    FILE *file; /* for reading; writes go straight to its descriptor */
};

/* A store that is being written. A zeroed struct is closed. */
struct store {
    struct store_file parts[STORE_PARTS];
    size_t width; /* of a row */
    size_t count; /* of results, earlier runs' included */
    bool resumed; /* store_open() found earlier results, even if it then refused them */
    struct journal_set saved;
};

struct store_options {
    const char *path; /* NULL for standard output */
    json_t *settings; /* all that decides the results */
    size_t width;
    bool overwrite;
};

static inline bool store_has(const struct store *store, enum store_part part)
{
    return store->parts[part].path != NULL;
}

/* Release the store after a failure too. */
bool store_open(struct store *store, const struct store_options *options, struct error *err);

/* `line` ends with LF. `row`, [width], is ignored unless the store has rows. */
bool store_append(struct store *store, struct journal_key key, const struct buffer *line,
                  const float *row, struct error *err);

/* Makes what was written survive a power cut. */
bool store_flush(struct store *store, struct error *err);

void store_release(struct store *store);

/* `path` may be NULL. */
bool store_is_npy(const char *path);

/* Whether `path` is a .npy file, or has a journal beside it. */
bool store_is_at(const char *path);

/* Whether it is the journal or the ids that go with a store. */
bool store_is_companion(const char *path);

/* Fails unless the journal beside `path` agrees with `settings`. */
bool store_check(const char *path, json_t *settings, struct error *err);

/* Returns whether the journal beside `path` has the SHA-256 of a model's weights. */
bool store_names_model(const char *path, char fingerprint[DIGEST_HEX_SIZE]);

/*
 * A new object with the "id", "source" and "title" of a saved line, each taken from `fallback` if
 * the line has none. NULL if `fallback` is, or if memory is out.
 */
json_t *store_origin_of(const json_t *record, json_t *fallback);

typedef void store_visitor(void *data, json_t *origin, const float *vector);

/* Visits each row of a .npy file that its journal lists. */
bool store_visit_rows(const char *path, size_t width, store_visitor *visit, void *data,
                      struct error *err);

/* Returns whether the record's "embedding", in either encoding, is `width` finite numbers. */
bool store_read_embedding(float *vector, size_t width, const json_t *record);
