/* What reading, writing and updating a store share. */
#pragma once

#include "syzencoder/results/store.h"

/* The same for every shape, so that the header can be rewritten in place. */
#define NPY_HEADER_SIZE 128

#define STAGED_SUFFIX ".updating"

void npy_header_of(char header[NPY_HEADER_SIZE + 1], size_t count, size_t width);

/* Sets the paths of the parts of the store at `path`, each with `suffix` after it. */
bool store_name(struct store *store, const char *path, const char *suffix, struct error *err);

/* Opens a part with the flags of open(), in place of any file that it has open. */
bool store_open_part(struct store_file *part, int flags, struct error *err);

/* The part whose path names the whole store, and which a writer locks. */
static inline struct store_file *store_main_part(struct store *store)
{
    return &store->parts[store_has(store, STORE_ROWS) ? STORE_ROWS : STORE_LINES];
}

enum scan_ending {
    SCAN_END,     /* of the journal */
    SCAN_TORN,    /* the journal's next line is no entry */
    SCAN_DAMAGED, /* the next result is not what its entry describes */
};

struct store_scan {
    int version; /* the caller sets this one */
    enum scan_ending ending;
    size_t count;    /* of whole results */
    size_t unlisted; /* lines that follow them */
};

/* Visits the results while they match their entries. The journal's first line has been read. */
bool store_scan(struct store *store, struct store_scan *scan, store_visitor *visit, void *data,
                struct error *err);

/* Opens an empty store that is to replace an open one. Always follow it with store_unstage(). */
bool store_stage(struct store *staged, struct store *store, struct error *err);

/* After a crash at any moment, store_open() finds either the old results or all of the new. */
bool store_publish(struct store *staged, const struct store *store, struct error *err);

void store_unstage(struct store *staged);
