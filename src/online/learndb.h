/*
 * learning.db: each classifier's examples, history and versions, and which version serves. Callers
 * hold the lock, and put a transaction around what writes. learndb_schema.c has the tables.
 */
#pragma once

#include "syzencoder/db/database.h"
#include "syzencoder/online/online.h"

enum { LEARNDB_MOST_VERSIONS = 10 }; /* of one classifier */

extern const struct database_schema learndb_schema;

/* Counts that only rise. A label that changes counts as a positive. */
struct arrivals {
    size_t examples, positives;
};

/* A classifier's row. */
struct record {
    int64_t id;                    /* never used again; 0 if there is no such classifier */
    struct online_summary summary; /* without a state, and with the last round's reason */
    size_t given_waypoints;        /* 0 until a batch gives them */
    size_t deepest;                /* of its labels */
    bool fixed;                    /* a positive has fixed the waypoints and the targets */
    bool has_void;                 /* some negatives were labelled for other targets */
    size_t relabels;               /* how often a stored example has changed */
    struct arrivals arrived, last_round, last_review;
    char published[CLASSIFIER_VERSION_SIZE]; /* the version last known to be in the folder */

    /* Of the version that serves. */
    int64_t entry;        /* in the history; 0 if none serves */
    int64_t seen_through; /* the newest example that it may have learnt from */
    int64_t learn_after;  /* examples up to this id are out of date */
    bool chosen;          /* by an upload or a rollback, and not by the gate */
    bool explained;       /* it has its top calls */
};

/* ERROR_INVALID if another model made what is stored. The file may be of any version. */
bool learndb_check_model(sqlite3 *db, const char *name, const char *sha256, struct error *err);

bool learndb_claim_model(sqlite3 *db, const char *name, const char *sha256, struct error *err);

/* Records the classifier folder, and says whether it was another before. */
bool learndb_claim_folder(sqlite3 *db, const char *path, bool *changed, struct error *err);

bool learndb_read(sqlite3 *db, struct record *record, const char *name, struct error *err);

/* The same, and makes the row if there is none. */
bool learndb_require(sqlite3 *db, struct record *record, const char *name, struct error *err);

/* Appends every name, each with its NUL. */
bool learndb_names(sqlite3 *db, struct buffer *names, struct error *err);

/* Frees the name and notes the deletion. The rows stay for learndb_purge(). */
bool learndb_delete(sqlite3 *db, const struct record *record, struct error *err);

/* Removes a few of the rows that deleted classifiers left. */
bool learndb_purge(sqlite3 *db, bool *done, struct error *err);

bool learndb_restore_deletions(sqlite3 *db, struct classifiers *set, struct error *err);

/* Appends them with a line end after each. */
bool learndb_read_targets(sqlite3 *db, int64_t classifier, struct buffer *targets,
                          struct error *err);

/* `targets` may be NULL. If they replace others, the negatives labelled for those become void. */
bool learndb_set_waypoints(sqlite3 *db, int64_t classifier, size_t waypoints, const char *targets,
                           struct error *err);

/* Notes what a round started from, and how it ended. */
bool learndb_end_round(sqlite3 *db, const struct record *start, const char *reason,
                       struct error *err);

/* The program must be cleaned, and have `calls` calls. */
bool learndb_add(sqlite3 *db, const struct record *record, const struct online_example *example,
                 size_t calls, bool replace, struct error *err);

/* Follows a batch's last learndb_add(). */
bool learndb_end_batch(sqlite3 *db, int64_t classifier, bool has_positive, bool replace,
                       struct error *err);

/* Drops examples until the database is within `limit` bytes. Sets `*dropped` if it had to. */
bool learndb_evict(sqlite3 *db, size_t limit, bool *dropped, struct error *err);

struct example_filter {
    size_t most;           /* the newest this many */
    int64_t after, before; /* ids; 0 is no bound */
    size_t least_label;
};

/* Appends them, oldest first. */
bool learndb_list(sqlite3 *db, int64_t classifier, struct example_filter filter,
                  struct listing *listing, struct error *err);

/* A zeroed struct is empty, and one struct may fetch example after example. */
struct stored_example {
    struct online_example example; /* its program's data is NULL if it has been dropped */
    size_t call_label_count;
    struct buffer bytes;
};

bool learndb_fetch(sqlite3 *db, int64_t id, struct stored_example *out, struct error *err);

/* Adds an entry, with the classifier's counts in place of its own, and forgets the oldest. */
bool learndb_log(sqlite3 *db, int64_t classifier, const struct online_entry *entry, int64_t *id,
                 struct error *err);

/* Sets a version's newest score. An entry that has no score yet takes it too, with `reason`. */
bool learndb_score(sqlite3 *db, int64_t entry, const struct reach_metrics *metrics,
                   const char *reason, struct error *err);

/* Fills the history and the calls. */
bool learndb_read_status(sqlite3 *db, int64_t classifier, struct online_status *status,
                         struct error *err);

/* Notes what a review started from, and adds the version's top calls. */
bool learndb_end_review(sqlite3 *db, const struct record *start, const struct online_call *calls,
                        size_t count, struct error *err);

/* One of the stack of versions that have served. A zeroed struct is empty. */
struct stored_version {
    int64_t entry; /* in the history; 0 if there is no such version */
    char version[CLASSIFIER_VERSION_SIZE];
    struct buffer file;
};

/* Reads the newest whose entry is before `entry`, and whose file was kept. */
bool learndb_version_before(sqlite3 *db, int64_t classifier, int64_t entry,
                            struct stored_version *out, struct error *err);

/* `file` may be empty. Files are dropped until all of them together are within `limit` bytes. */
bool learndb_push_version(sqlite3 *db, const struct record *record, const struct buffer *file,
                          size_t limit, struct error *err);

bool learndb_has_file(sqlite3 *db, int64_t entry, bool *kept, struct error *err);

/*
 * Says which version serves, or with 0 that none does, and pops those above it. A `seen_through` of
 * INT64_MAX stands for every example so far.
 */
bool learndb_serve(sqlite3 *db, int64_t classifier, int64_t entry, int64_t seen_through,
                   struct error *err);

bool learndb_set_published(sqlite3 *db, int64_t classifier, const char *version, struct error *err);

/* Private to learning.db's own files: a score's eight columns, and their reader. */
#define SCORE_COLUMNS(table)                                                                       \
    table ".programs, " table ".positives, " table ".average_precision, " table ".loss, " table    \
          ".precision, " table ".recall, " table ".skip_share, " table ".skip_recall"

struct reach_metrics learndb_score_at(sqlite3_stmt *row, int column);
