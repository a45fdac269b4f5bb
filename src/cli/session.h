/* What the commands that run a model over programs share: their flags, and the loaded model. */
#pragma once

#include "command.h"
#include "inputs.h"
#include "model_choice.h"
#include "syzencoder/service/query.h"

struct session_settings {
    struct service_settings service;
    struct query_options query;
    char *classifier;
    char *classifiers; /* several paths in its place, each ending with a NUL */
    size_t classifier_count;
    const char *saved; /* results among the inputs, which the run must agree with */
    char *output;
    bool overwrite;
    bool update;
};

extern struct session_settings session_settings;

/* The file that -o names, or NULL if that is standard output. */
const char *session_output_path(void);

extern const struct option_spec session_reading_options[];
extern const struct option_spec session_output_options[];

/* Rows for a command's table of flags, and groups for its list of tables. */
/* clang-format off */
#define SESSION_FIELD(member) offsetof(struct session_settings, member)

#define SESSION_OVERFLOW_OPTION \
    {"overflow", OPTION_CHOICE, SESSION_FIELD(query.overflow), "WAY", "truncate", \
     "What to do with a program that has too many tokens.", .choices = overflow_names, \
     .flag_only = true}

#define SESSION_READING_GROUP {"Reading", session_reading_options, &session_settings}
#define SESSION_OUTPUT_GROUP  {"Output", session_output_options, &session_settings}
#define SESSION_MODEL_GROUP   {"Model", model_choice_options, &session_settings.service}
#define SESSION_COMPUTE_GROUP {"Computing", service_compute_options, &session_settings.service}
#define SESSION_LIMIT_GROUP \
    {"Limits", service_limit_options, &session_settings.service}
/* clang-format on */

#define SESSION_INPUT_HELP                                                                         \
    INPUTS_HELP "A bad program is reported, the rest go on, and the exit status is 1.\n"

struct session {
    enum query_kind kind;
    const atomic_bool *interrupted;
    struct service *service;
    struct query_options options;
    struct classifier *classifiers[QUERY_MOST_CLASSIFIERS];
    enum form form;  /* that they select */
    size_t failures; /* programs and files that were reported */
    size_t unread;   /* those of them that could not even be read */
};

typedef bool session_work(struct session *session, struct operands operands, struct error *err);

/* Loads the model, and the classifier if one is named, and does the work with them. */
enum outcome session_run(enum query_kind kind, session_work *work, struct operands operands,
                         struct error *err);

/* --overwrite empties the output before any input is read, so session_run() checks the inputs. */
bool session_check_overwrite(struct operands operands, struct error *err);

/* For a journal: a new object of all that decides the results, the command's `own` included. */
json_t *session_describe(const struct session *session, json_t *own, struct error *err);

static inline size_t session_width(const struct session *session)
{
    return session->service->model->config.hidden;
}
