/* What reading, writing and updating a store share. */
#pragma once

#include "syzencoder/results/store.h"

/* The same for every shape, so that the header can be rewritten in place. */
#define NPY_HEADER_SIZE 128

#define STAGED_SUFFIX ".updating"

void npy_header_of(char header[NPY_HEADER_SIZE + 1], size_t count, size_t width);

/* Holds each result of an open store to its entry in the journal. */
struct store_reader {
    const struct store *store;
    struct journal_result result; /* the last that was read */
    char *line;
    size_t capacity;
    float *row;
};

enum store_status {
    STORE_RESULT,
    STORE_END,     /* of the journal */
    STORE_TORN,    /* the journal's next line is no entry */
    STORE_DAMAGED, /* the result is not what its entry describes */
};

/* The reader is zeroed, and the journal's first line has been read. Release it after a failure too.
 */
bool store_reader_start(struct store_reader *reader, const struct store *store, struct error *err);
enum store_status store_reader_next(struct store_reader *reader);

/* Returns how many lines were left. */
size_t store_reader_skip_lines(struct store_reader *reader);

void store_reader_release(struct store_reader *reader);

/* Opens an empty store that is to replace an open one. Always follow it with store_unstage(). */
bool store_stage(struct store *staged, const struct store *store, json_t *settings,
                 struct error *err);

/* After a crash at any moment, store_open() finds either the old results or all of the new. */
bool store_publish(struct store *staged, const struct store *store, struct error *err);

void store_unstage(struct store *staged);
