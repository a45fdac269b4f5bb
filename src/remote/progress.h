#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A download on standard error: a bar on a terminal, else a log line now and then. */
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
void hub_progress_end(struct hub_progress *progress);
