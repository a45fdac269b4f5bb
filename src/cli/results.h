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

/* Writes a summary to the output, and releases it. */
bool results_print(struct buffer *text, struct error *err);

/* The same in pieces, for one that may be long. A zeroed struct has written nothing. */
struct results_printer {
    struct buffer text; /* the caller appends to it */
    bool started;
    int fd;
};

/* Writes the text if there is enough of it. */
bool results_print_some(struct results_printer *printer, struct error *err);

/* Writes what is left if all is `ok` so far, and releases the printer. */
bool results_print_rest(struct results_printer *printer, bool ok, struct error *err);
