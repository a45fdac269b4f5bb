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

/* Safe from any thread. They share one connection, as two that write can corrupt SQLite's WAL. */
struct tasks {
    sqlite3 *db;
    pthread_mutex_t lock;
};

/* Close it after a failure too. */
bool tasks_open(struct tasks *tasks, const char *folder, struct error *err);
void tasks_close(struct tasks *tasks);

/* The first after `run` that has not ended. Its own `run` is 0 if there is none. */
bool tasks_find_next(struct tasks *tasks, struct task_record *task, int64_t run, struct error *err);

/* Visits those that want guidance and are in `allowed`, with no lock held. Failures are logged. */
void tasks_visit_guided(struct tasks *tasks, const struct networks *allowed,
                        bool (*visit)(const struct task_record *, void *data, struct error *err),
                        void *data);

/* The receiver's port of the task that registered last, ended or not. It is 0 if there is none. */
bool tasks_find_newest_port(struct tasks *tasks, unsigned *port, struct error *err);

/* Gives the task its run, and appends that to its id and model. Any `displaced` run ends. */
bool tasks_add(struct tasks *tasks, struct task_record *task, int64_t displaced, struct error *err);

bool tasks_end(struct tasks *tasks, int64_t run, struct error *err);

/* Sets whether it was stored before. An id that had other content is ERROR_INVALID. */
bool tasks_find_batch(struct tasks *tasks, bool *found, int64_t run, int64_t id,
                      const struct digest *digest, struct error *err);
bool tasks_add_batch(struct tasks *tasks, int64_t run, int64_t id, const struct digest *digest,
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
bool tasks_read_guidance(struct tasks *tasks, struct guidance_record *guidance, int64_t run,
                         struct error *err);
bool tasks_write_guidance(struct tasks *tasks, const struct guidance_record *guidance, int64_t run,
                          struct error *err);

/* Updates the attempts and the time, or else drops the body. A newer version is left alone. */
bool tasks_note_attempt(struct tasks *tasks, const struct guidance_record *guidance, int64_t run,
                        bool again, struct error *err);
