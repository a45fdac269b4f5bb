/* A download on standard error: a bar on a terminal, else a log line now and then. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed struct shows nothing. */
struct progress {
    const char *name;
    double first, done, total; /* in bytes; the total is 0 if it is not known */
    double started_at, shown_at;
    bool on_terminal;
};

/* `left` is -1 if it is not known. */
void progress_start(struct progress *progress, const char *name, int64_t done, int64_t left);
void progress_add(struct progress *progress, size_t bytes);

/* Leaves the terminal at the start of a line. */
void progress_end(struct progress *progress);
