/* What the commands that run a model over programs share: their flags, and the loaded model. */
#pragma once

#include "command.h"
#include "inputs.h"
#include "model_choice.h"
#include "syzencoder/wire/vectors.h"

extern struct session_settings session_settings;

/* The file that -o names, or NULL if that is standard output. */
const char *session_output_path(void);

/* From now on it is, as -o named the place for something else than what is printed. */
void session_print_to_standard_output(void);

extern const struct option_spec session_reading_options[];
extern const struct option_spec session_output_options[];
extern const struct option_spec session_overflow_options[];

/* Rows for a command's table of flags, and groups for its list of tables. */
/* clang-format off */
#define SESSION_FIELD(member) offsetof(struct session_settings, member)

#define SESSION_OVERFLOW_OPTION \
    {"overflow", OPTION_CHOICE, SESSION_FIELD(query.overflow), "WAY", "truncate", \
     "Choose what happens to a program with too many tokens.", .choices = overflow_names, \
     .flag_only = true}

#define SESSION_READING_GROUP {"Reading", session_reading_options, &session_settings}
#define SESSION_OUTPUT_GROUP  {"Output", session_output_options, &session_settings}
#define SESSION_MODEL_GROUP   {"Model", model_choice_options, &session_settings.service}
#define SESSION_COMPUTE_GROUP {"Computing", service_compute_options, &session_settings.service}
#define SESSION_LIMIT_GROUP \
    {"Limits", service_limit_options, &session_settings.service}
#define SESSION_GROUPS \
    INPUTS_GROUP, SESSION_READING_GROUP, SESSION_OUTPUT_GROUP, SESSION_MODEL_GROUP, \
    SESSION_COMPUTE_GROUP, SESSION_LIMIT_GROUP
/* clang-format on */

#define SESSION_INPUT_HELP                                                                         \
    INPUTS_HELP "A bad program is reported, the rest go on, and the exit status is 1.\n"

#define SESSION_RESUME_HELP                                                                        \
    "With -o, a run goes on where an earlier one stopped. --overwrite starts again.\n"

typedef bool session_work(struct session *session, struct operands operands, struct error *err);

/* Loads the model, and the classifier if one is named, and does the work with them. */
enum outcome session_run(enum query_kind kind, session_work *work, struct operands operands,
                         struct error *err);

/* The same with scout as the usual model, for a command that saves no result for each program. */
enum outcome session_run_scout(session_work *work, struct operands operands, struct error *err);

typedef bool session_comparison(struct vector_source *source, struct span queries,
                                struct span inputs, struct backend *backend, struct error *err);

/* For similar and cluster, which load a model only if they need it. The queries come first. */
enum outcome session_compare(session_comparison *work, struct operands operands, size_t queries,
                             struct error *err);

/* Fails if the output at `path` is one of the inputs, or if one is missing. */
bool session_check_inputs(const char *path, struct operands inputs, struct error *err);
