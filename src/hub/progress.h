/* Shows a download on standard error: as a bar on a terminal, else as a log line now and then. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct hub_progress {
    const char *name; /* NULL until started */
    int64_t first, done;
    int64_t total; /* or -1 */
    double started_at, shown_at;
    bool on_terminal;
};

void hub_progress_start(struct hub_progress *progress, const char *name, int64_t done,
                        int64_t total);
void hub_progress_update(struct hub_progress *progress, int64_t done);

/* Leaves the terminal at the start of a line. Accepts a zeroed struct. */
void hub_progress_end(const struct hub_progress *progress);
