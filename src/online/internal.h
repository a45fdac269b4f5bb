/*
 *   online.c     opens the folder, keeps the list of classifiers, answers questions
 *   examples.c   checks and stores a batch
 *   versions.c   changes what serves: promotion, upload, rollback, deletion
 *   rounds.c     the thread, and whose turn it is
 *   turn.c       begins a turn, and commits what it found
 *   round.c      learns a candidate, and puts it to the gate
 *   review.c     scores the version that serves
 *   tests.c      tests either on some examples
 *   window.c     the examples that those work on
 */
#pragma once

#include "learndb.h"

#include "syzencoder/base/list.h"

/* A copy of a classifier's row, and the state of its rounds. */
struct learning {
    struct list link;
    struct record record;
    bool running;
    bool logged_waiting;
    size_t turn;          /* the number of its last one */
    struct error failure; /* of that turn, or ERROR_NONE */
    double backoff;       /* seconds; it doubles with each failure in a row */
    double retry_at;      /* by clock_seconds() */
};

struct online {
    struct service *service;
    const struct online_settings *settings;
    int lock_fd;

    pthread_mutex_t db_lock; /* guards these, and orders changes to what serves */
    sqlite3 *db;
    bool restores;    /* missing files, which it does only at the start */
    bool missed_file; /* a file was deleted while the database could not be written */
    bool has_evicted;
    bool log_is_held; /* by another program's reader */

    pthread_mutex_t lock; /* guards the list; taken inside the other */
    pthread_cond_t changed;
    struct list classifiers; /* of struct learning, in order of name */

    struct rounds *rounds; /* NULL unless they run */
};

/* Of --state-mb: a quarter is for vectors.db, and at most a quarter for the versions' files. */
static inline size_t online_quarter(const struct online *online)
{
    return online->settings->disk_mb * MIB / 4;
}

/* With the database's lock: begins a transaction, and reads the record. */
bool online_begin(struct online *online, struct record *record, const char *name,
                  struct error *err);

/*
 * Always follows online_begin(). Commits if `ok`, unless that is done already, and brings the list
 * up to date. Returns whether all went well.
 */
bool online_end(struct online *online, const char *name, bool ok, struct error *err);

/* With the database's lock, between transactions: fails while its log is too large to add to. */
bool online_check_log(struct online *online, struct error *err);

/* Within a transaction: drops examples until the database is within its part of --state-mb. */
bool online_make_room(struct online *online, struct error *err);

/* These take the database's lock. */
bool online_list(struct online *online, int64_t classifier, struct example_filter filter,
                 struct listing *listing, struct error *err);
bool online_fetch(struct online *online, int64_t id, struct stored_example *out, struct error *err);

/* With the list's lock. NULL if there is none. */
struct learning *online_find(const struct online *online, const char *name);

/* Splits what learndb_read_targets() gives, in place. */
void online_split_targets(const char *targets[REACH_MOST_WAYPOINTS], char *text);

/* As online_begin(), after it has made the record and the classifier folder agree. */
bool versions_begin(struct online *online, struct record *record, const char *name,
                    struct error *err);

/*
 * A transaction's last step: logs the entry, keeps the file, commits and serves it. `next` is
 * the record, with the new version's `seen_through` and `learn_after`.
 */
bool versions_promote(struct online *online, const struct record *next,
                      const struct online_entry *entry, const struct buffer *file,
                      struct error *err);

/* Removes the examples of deleted classifiers, in many small transactions. */
void versions_purge(struct online *online);

/* With the list's lock: the summary, with its state and reason. */
struct online_summary rounds_summarize(const struct online *online,
                                       const struct learning *learning);
