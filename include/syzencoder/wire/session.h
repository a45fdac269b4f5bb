/* A model that is run over files: what every command that has a result for each program shares. */
#pragma once

#include "syzencoder/base/json.h"
#include "syzencoder/results/update.h"
#include "syzencoder/service/query.h"

struct session_settings {
    struct service_settings service;
    struct query_options query;
    char *classifier;
    char *classifiers; /* several paths in its place, each ending with a NUL */
    size_t classifier_count;
    char *output;
    bool overwrite;
    bool update;
};

enum session_event { SESSION_STARTS, SESSION_WORKS, SESSION_DELIVERS, SESSION_LOGS, SESSION_ENDS };

/* Set the members down to `watch`, and zero the rest. */
struct session {
    enum query_kind kind;
    const struct session_settings *settings;
    const char *output; /* NULL for standard output */
    const struct walk_filter *filter;
    const atomic_bool *interrupted;
    void (*watch)(const struct session *session, enum session_event event); /* or NULL */

    /* From session_start(). */
    struct service *service;
    struct query_options options;
    struct classifier *classifiers[QUERY_MOST_CLASSIFIERS];
    enum form form;   /* that they select */
    bool bad_options; /* they are why it failed */

    size_t total, done, skipped; /* in the pipeline that runs; the first only for `watch` */
    size_t failures;             /* programs and files that were reported */
    size_t unread;               /* those of them that may stand for many programs */
};

/* Loads the model and the classifiers. Release the session after a failure too. */
bool session_start(struct session *session, struct error *err);
void session_release(struct session *session);

void session_notify(const struct session *session, enum session_event event);

/* Logs and counts a bad program or file. `place` is NULL if the message has it. */
void session_report(struct session *session, const char *place, const struct error *failure);

/* Adds all that decides the results to `own`, the command's settings, which it takes. */
json_t *session_describe(const struct session *session, json_t *own, struct error *err);

/* Writes a line for each program, and goes on after those that the output has. Takes `own`. */
bool session_save(struct session *session, struct operands inputs, json_t *own, struct error *err);

/* Fails if `path` holds something and some input was bad, as a new database would lack that. */
bool session_may_replace(const struct session *session, const char *path, struct error *err);
