/* syzpilot.db: the tasks, the batches that each has sent, and the guidance that each is owed. */
#pragma once

#include "syzencoder/base/network.h"
#include "syzencoder/db/database.h"
#include "syzencoder/service/classifiers.h"

enum { TASK_NAMES_BYTES = 400, TASK_ID_SIZE = TASK_NAMES_BYTES + 32 };

/* One registration of one fuzzer. */
struct task_record {
    int64_t run;                      /* never used again */
    char id[TASK_ID_SIZE];            /* UUID@TASK_NAME@RUN */
    char model[CLASSIFIER_NAME_SIZE]; /* its classifier: syzpilot-TASK_NAME-RUN */
    struct ip_address host;           /* that the registration came from */
    unsigned callback_port;           /* 0 once a later task has registered from there */
    unsigned receiver_port;
    unsigned prediction_port;
    bool wants_weights, wants_templates;
    size_t waypoints; /* 0 until its first batch */
};

/* Close it with database_close(). Each thread opens its own. */
sqlite3 *tasks_open(const char *folder, struct error *err);

/* The first after `run` that has not ended. Its own `run` is 0 if there is none. */
bool tasks_find_next(sqlite3 *db, struct task_record *task, int64_t run, struct error *err);

/* The receiver's port of the task that registered last, ended or not. It is 0 if there is none. */
bool tasks_find_newest_port(sqlite3 *db, unsigned *port, struct error *err);

/* Gives the task its run, and appends that to its id and model. `displaced` ends, unless it is 0.
 */
bool tasks_add(sqlite3 *db, struct task_record *task, int64_t displaced, struct error *err);

bool tasks_end(sqlite3 *db, int64_t run, struct error *err);

/*
 * The classifier of a task that ended before the last `kept` did, or else an empty name. Tasks that
 * sent nothing are counted apart, so a manager that keeps failing to start pushes out no other.
 */
bool tasks_find_expired(sqlite3 *db, char model[CLASSIFIER_NAME_SIZE], size_t kept,
                        struct error *err);
bool tasks_forget(sqlite3 *db, const char *model, struct error *err);

/* Sets whether it was stored before. An id that had other content is ERROR_INVALID. */
bool tasks_find_batch(sqlite3 *db, bool *found, int64_t run, int64_t id,
                      const struct digest *digest, struct error *err);
bool tasks_add_batch(sqlite3 *db, int64_t run, int64_t id, const struct digest *digest,
                     size_t waypoints, struct error *err);

/* A task's latest guidance. */
struct guidance_record {
    int64_t version;                          /* 0 before the first */
    char classifier[CLASSIFIER_VERSION_SIZE]; /* the version that it was made from */
    struct buffer body;                       /* empty unless it is still to be sent */
    int attempts;
    double due; /* for the next one, in seconds since 1970 */
};

/* `guidance` starts zeroed, and its body needs releasing after a failure too. */
bool tasks_read_guidance(sqlite3 *db, struct guidance_record *guidance, int64_t run,
                         struct error *err);
bool tasks_write_guidance(sqlite3 *db, const struct guidance_record *guidance, int64_t run,
                          struct error *err);
