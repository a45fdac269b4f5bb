/*
 * learning.db: each classifier's examples, history and earlier versions. There is no lock here, and
 * whatever writes needs a transaction around it. store_schema.c has the tables.
 */
#pragma once

#include "syzencoder/db/database.h"
#include "syzencoder/online/online.h"

enum { STORE_MOST_VERSIONS = 10 }; /* of one classifier */

extern const struct database_schema store_schema;

/*
 * Counts that only rise, and start rounds. A label that goes up from 0 counts only until a version
 * serves: it brings nothing new to judge on, and noise would get try after try at the same
 * examples.
 */
struct arrivals {
    size_t examples, positives;
};

/* A classifier's row. */
struct record {
    int64_t id;                    /* never used again; 0 if there is no such classifier */
    struct online_summary summary; /* without a state, and with the last round's reason */
    size_t fixed_steps;            /* 0 until a batch gives them */
    struct arrivals arrived, last_round;

    /* Of the version that serves. */
    int64_t entry;        /* in the history; 0 if none serves */
    int64_t seen_through; /* the newest example that it may have learnt from */
    bool chosen;          /* by an upload or a rollback, and not by the gate */
    bool reviewed;        /* its scores and top calls are done */
};

bool store_read(sqlite3 *db, struct record *record, const char *name, struct error *err);

/* The same, and makes the row if there is none. */
bool store_require(sqlite3 *db, struct record *record, const char *name, struct error *err);

/* Appends every name, each with its NUL. */
bool store_names(sqlite3 *db, struct buffer *names, struct error *err);

bool store_delete(sqlite3 *db, int64_t classifier, struct error *err);

/* Appends them with a line end after each. */
bool store_read_targets(sqlite3 *db, int64_t classifier, struct buffer *targets, struct error *err);
bool store_fix_steps(sqlite3 *db, int64_t classifier, size_t steps, const char *targets,
                     struct error *err);

/* Notes what a round started from, and how it ended. */
bool store_end_round(sqlite3 *db, const struct record *start, const char *reason,
                     struct error *err);

/* The program must be cleaned, and have `calls` calls. */
bool store_add(sqlite3 *db, int64_t classifier, const struct online_example *example, size_t calls,
               struct error *err);

/* Drops examples until the database is within `limit` bytes. Adds their number to `*dropped`. */
bool store_evict(sqlite3 *db, size_t limit, size_t *dropped, struct error *err);

struct listed_example {
    int64_t id; /* rises in the order of arrival */
    uint8_t label;
    bool raised; /* it first came with a lower label */
};

/* A zeroed struct is empty. Release `examples` with free(). */
struct listing {
    struct listed_example *examples;
    size_t count, capacity;
};

struct store_filter {
    size_t most;           /* the newest this many */
    int64_t after, before; /* ids; 0 is no bound */
    size_t least_label;
    bool only_raised;
};

/* Appends them, oldest first. */
bool store_list(sqlite3 *db, int64_t classifier, struct store_filter filter,
                struct listing *listing, struct error *err);

/* A zeroed struct is empty, and one struct may fetch example after example. */
struct stored_example {
    struct online_example example; /* its program's data is NULL if it has been dropped */
    size_t call_label_count;
    struct buffer bytes;
};

bool store_fetch(sqlite3 *db, int64_t id, struct stored_example *out, struct error *err);

/* Adds an entry, with the classifier's counts in place of its own, and forgets the oldest. */
bool store_log(sqlite3 *db, int64_t classifier, const struct online_entry *entry, int64_t *id,
               struct error *err);

/* Gives an entry its metrics, unless it has some. With a `reason`, it replaces the entry's. */
bool store_score(sqlite3 *db, int64_t entry, const struct online_metrics *metrics,
                 const char *reason, struct error *err);

/* Fills the history and the calls. */
bool store_read_status(sqlite3 *db, int64_t classifier, struct online_status *status,
                       struct error *err);

/* Replaces the top calls, and marks the classifier as reviewed. */
bool store_end_review(sqlite3 *db, int64_t classifier, const struct online_call *calls,
                      size_t count, struct error *err);

/* One of the stack of versions that have served. The newest is on top. */
struct stored_version {
    int64_t entry; /* in the history; 0 if there is no such version */
    char version[CLASSIFIER_VERSION_SIZE];
};

/* The newest whose entry is before `entry`, and whose file was kept. */
bool store_version_before(sqlite3 *db, int64_t classifier, int64_t entry,
                          struct stored_version *out, struct error *err);

/* `file` may be empty. Files are dropped until all of them together are within `limit` bytes. */
bool store_push_version(sqlite3 *db, int64_t classifier, int64_t entry, const struct buffer *file,
                        size_t limit, struct error *err);

/* Leaves `file` empty if it was not kept. */
bool store_read_version(sqlite3 *db, int64_t entry, struct buffer *file, struct error *err);

/*
 * Says which version serves, or with 0 that none does, and pops those above it. A `seen_through` of
 * INT64_MAX stands for every example so far.
 */
bool store_serve(sqlite3 *db, int64_t classifier, int64_t entry, int64_t seen_through,
                 struct error *err);

/* Private to the store's files: reads the eight columns of a score. */
struct online_metrics store_metrics_at(sqlite3_stmt *row, int column);

#define STORE_METRICS(table)                                                                       \
    table ".programs, " table ".positives, " table ".average_precision, " table ".loss, " table    \
          ".precision, " table ".recall, " table ".skip_share, " table ".skip_recall"
