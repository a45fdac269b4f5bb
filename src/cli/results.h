/* Writes one JSON line for each program: its origin, and the members of the route's result. */
#pragma once

#include "pipeline.h"

/* Appends the line. A `summary` leaves the vectors out. */
void results_write_line(struct buffer *line, const struct pipeline_result *result, bool summary);

/* Takes `own`, an object of the command's own settings that decide the results. */
bool results_save(struct session *session, struct operands inputs, json_t *own, struct error *err);

/* The same for a command that has no settings of its own. */
session_work results_save_plain;

/* A summary cannot be resumed, so it replaces a file only with --overwrite. Ask before the work. */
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
