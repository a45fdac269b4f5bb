/* The commands' output, and the checks on where -o sends it. */
#pragma once

#include "session.h"
#include "syzencoder/wire/pipeline.h"

/* Fails if the name promises a format that is not written there. `own` is an ending, or NULL. */
bool results_check_name(const char *path, const char *own, struct error *err);

/* Checks the output's name, and saves a line for each program: see session_save(). */
bool results_save(struct session *session, struct operands inputs, json_t *own, struct error *err);

/* What cannot be resumed replaces a file only with --overwrite. Ask before the work. */
bool results_may_replace(const char *path, struct error *err);

/* Both checks, for a summary in the output. */
bool results_may_print(struct error *err);

/* Writes a summary to the output, or its next piece, and releases the text. */
bool results_print(struct buffer *text, struct error *err);

/* The same, but only once there is enough text for a piece. */
bool results_print_some(struct buffer *text, struct error *err);
