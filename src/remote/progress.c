#include "progress.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/terminal.h"

#include <stdio.h>
#include <unistd.h>

static const double seconds_between_bars = 0.1, seconds_between_lines = 5;

static void show(struct progress *progress)
{
    static const char full[] = "########################";
    int width = sizeof full - 1;
    double share = progress->total > 0 ? progress->done / progress->total : 0;
    double seconds = (progress->shown_at = clock_seconds()) - progress->started_at;
    double speed = seconds > 0 ? (progress->done - progress->first) / seconds : 0;
    char figures[64], line[160];

    if (progress->total > 0)
        snprintf(figures, sizeof figures, "%d%% of %.1f MB, %.1f MB/s", (int)(100 * share),
                 progress->total / 1e6, speed / 1e6);
    else
        snprintf(figures, sizeof figures, "%.1f MB, %.1f MB/s", progress->done / 1e6, speed / 1e6);
    snprintf(line, sizeof line, "%-17s [%-*.*s] %s", progress->name, width, (int)(share * width),
             full, figures);
    if (progress->on_terminal)
        terminal_redraw(line);
    else
        log_info("%s: %s", progress->name, figures);
}

void progress_start(struct progress *progress, const char *name, int64_t done, int64_t left)
{
    progress->name = name;
    progress->first = progress->done = (double)done;
    progress->total = left < 0 ? 0 : (double)done + (double)left;
    progress->started_at = progress->shown_at = clock_seconds();
    progress->on_terminal = terminal_is_capable(STDERR_FILENO);
    if (progress->on_terminal)
        show(progress);
    else if (done > 0)
        log_info("resuming %s after %.1f MB", name, progress->done / 1e6);
    else
        log_info("downloading %s", name);
}

void progress_add(struct progress *progress, size_t bytes)
{
    double interval = progress->on_terminal ? seconds_between_bars : seconds_between_lines;

    progress->done += (double)bytes;
    if (progress->name && clock_seconds() - progress->shown_at >= interval)
        show(progress);
}

void progress_end(struct progress *progress)
{
    if (progress->on_terminal) {
        show(progress);
        log_put("\n");
    }
}
