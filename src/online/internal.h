/*
 *   online.c     opens the folder, keeps the list of classifiers, answers questions
 *   examples.c   checks and stores a batch
 *   versions.c   changes what serves: promotion, upload, rollback
 *   rounds.c     the thread, and whose turn it is
 *   round.c      one round, or the review of a new version
 */
#pragma once

#include "store.h"

#include "syzencoder/base/list.h"

/* What is known of a classifier without asking the disk. */
struct learning {
    struct list link;
    struct record record;
    bool running;
    size_t turn;          /* the number of its last one */
    struct error failure; /* of that turn, or ERROR_NONE */
    double backoff;       /* seconds; it doubles with each failure in a row */
    double retry_at;      /* by clock_seconds() */
};

struct online {
    struct service *service;
    const struct online_settings *settings;
    int lock_fd;

    pthread_mutex_t store_lock; /* guards these two, and orders changes to what serves */
    sqlite3 *db;
    bool has_evicted;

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

/* Takes the store's lock, begins a transaction and reads the record. Always follow it with... */
bool online_begin(struct online *online, struct record *record, const char *name,
                  struct error *err);

/* ...this, which commits if `ok`, brings the list up to date, and returns whether it committed. */
bool online_end(struct online *online, const char *name, bool ok, struct error *err);

/* Within a transaction: drops examples until the store is within its part of --state-mb. */
bool online_make_room(struct online *online, struct error *err);

/* These take the store's lock. */
bool online_list(struct online *online, int64_t classifier, struct store_filter filter,
                 struct listing *listing, struct error *err);
bool online_fetch(struct online *online, int64_t id, struct stored_example *out, struct error *err);

/* With the list's lock. NULL if there is none. */
struct learning *online_find(const struct online *online, const char *name);

/* Splits what store_read_targets() gives, in place. Returns whether there are any. */
bool online_split_targets(const char *targets[REACH_MOST_STEPS], char *text);

/* Within a transaction: if another file serves than the record says, the history learns of it. */
bool versions_notice(struct online *online, struct record *record, struct error *err);

/* Within a transaction, as its last step: logs the entry, keeps the file and serves it. */
bool versions_promote(struct online *online, const struct record *record,
                      const struct online_entry *entry, const struct buffer *file,
                      int64_t seen_through, struct error *err);

/* With the list's lock: the summary, with its state and reason. */
struct online_summary rounds_summarize(const struct online *online,
                                       const struct learning *learning);
