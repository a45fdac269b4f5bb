/*
 * Saved results. Each is one JSON line and, if the path ends in .npy, one row of that matrix,
 * [count][width] in float32; the lines are then in PATH.ids.jsonl. A regular file has a journal
 * beside it, so that a later run goes on after the last whole result, however the earlier one
 * ended.
 */
#pragma once

#include "syzencoder/base/digest.h"
#include "syzencoder/results/saved_set.h"

enum store_part { STORE_LINES, STORE_ROWS, STORE_JOURNAL, STORE_PARTS };

struct store_file {
    char *path; /* NULL if the store lacks this part */
    FILE *file; /* for reading; writes go straight to its descriptor */
    char read_ahead[1 << 15];
    struct buffer unwritten;
};

/* A zeroed struct is closed. */
struct store {
    struct store_file parts[STORE_PARTS];
    json_t *settings;
    size_t width; /* of a row, or 0 if it has none */
    size_t count; /* of results, earlier runs' included */
    bool is_terminal;
    struct saved_set saved;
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

/*
 * Opens it for writing, and upgrades an older journal. Results that this release computes
 * differently move to another name. Release the store after a failure too.
 */
bool store_open(struct store *store, const struct store_options *options, struct error *err);

/* The result's width is the store's. It may wait in memory for some more. */
bool store_append(struct store *store, const struct journal_result *result, struct error *err);

/* Writes the results that wait. */
bool store_write(struct store *store, struct error *err);

/* The same, and makes them survive a power cut. */
bool store_flush(struct store *store, struct error *err);

void store_release(struct store *store);

/* `path` may be NULL. */
bool store_is_npy(const char *path);

/* Whether `path` is a .npy file, or has a journal beside it. */
bool store_is_at(const char *path);

/* Whether it is the journal or the ids that go with a store. */
bool store_is_companion(const char *path);

/* A new reference to the settings in the journal beside `path`. */
json_t *store_read_settings(const char *path, struct error *err);

/* Returns whether those have the SHA-256 of a model's weights. */
bool store_names_model(const char *path, char fingerprint[DIGEST_HEX_SIZE]);

typedef bool store_visitor(void *data, const struct journal_result *result, struct error *err);

/* Visits every result. It is ERROR_INVALID if the files do not hold just what was saved. */
bool store_visit(const char *path, store_visitor *visit, void *data, struct error *err);
