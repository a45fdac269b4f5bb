/*
 * Streams the programs in files, folders and managers. A file is known by its content: one program,
 * a corpus.db, an execution log, JSON Lines or CSV, plain or packed. Only one program's text is
 * held at a time, and nothing is ever written to an input.
 */
#pragma once

#include "syzencoder/formats/coverage.h"
#include "syzencoder/formats/walk.h"

#include <jansson.h>
#include <stdatomic.h>

struct reader;

enum reader_status {
    READER_PROGRAM,
    READER_FAULT, /* a file or record is bad; the error names it, and reading can go on */
    READER_END,
};

/* All of it lasts until the next read. */
struct reader_item {
    const char *id;     /* a key, a record's own id, or else the place; any bytes but NUL */
    const char *place;  /* PATH, PATH:LINE or PATH:KEY, for messages */
    const char *source; /* the file's path, a manager's address, or "stdin" */
    const char *title;  /* of the crash that a manager keeps the file for, else NULL */
    const char *text;   /* as it was saved: pass it to program_parse() or input_prepare() */
    size_t size;
    /*
     * The "id", "label", "call_labels" and "weight" of a JSON line or a CSV row, else NULL. A line
     * that is a fault only for lack of a program has them too, and its own bytes as the text.
     */
    json_t *record;
    const struct raw_coverage *coverage; /* or NULL */
    const uint64_t *user_version;        /* of the corpus.db that it is from, else NULL */
};

/* `paths` and `filter`, which may be NULL, must outlive the reader. "-" is standard input. */
struct reader *reader_new(char *const *paths, size_t count, const struct walk_filter *filter,
                          struct error *err);
void reader_free(struct reader *reader);

/* Skips the file that is open as `fd` if it is in an input folder: for the caller's own output. */
bool reader_ignore(struct reader *reader, int fd, struct error *err);

/* Told when a pipe has gone quiet, before the reader waits on. If it fails, so does the read. */
struct reader_lull {
    bool (*notify)(void *context, struct error *err);
    void *context;
};

/* A pipe yields each line as it comes, unless it is xz or zstd. `lull` is not copied. */
void reader_follow(struct reader *reader, const struct reader_lull *lull);

enum reader_status reader_next(struct reader *reader, struct reader_item *item, struct error *err);

/* How many programs the managers so far have said that they hold. */
size_t reader_announced(const struct reader *reader);

typedef bool reader_visitor(void *context, const struct reader_item *item, struct error *err);

/*
 * Visits every program, and stops at the first bad one with an error that gives its place. No
 * program at all is an error too. `stop` may be NULL.
 */
bool reader_visit(char *const *paths, size_t count, const struct walk_filter *filter,
                  reader_visitor *visit, void *context, const atomic_bool *stop, struct error *err);

/* The same, for a reader that the caller has set up. */
bool reader_visit_rest(struct reader *reader, reader_visitor *visit, void *context,
                       const atomic_bool *stop, struct error *err);
