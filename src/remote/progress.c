#include "progress.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/terminal.h"

#include <stdio.h>
#include <unistd.h>

static const double seconds_between_bars = 0.1;
static const double seconds_between_lines = 5;

static void progress_format(char *out, size_t size, const struct hub_progress *progress)
{
    double done = (double)progress->done;
    double total = (double)progress->total;
    double seconds = progress->shown_at - progress->started_at;
    double speed = seconds > 0 ? (done - (double)progress->first) / seconds : 0;

    if (total > 0)
        snprintf(out, size, "%d%% of %.1f MB, %.1f MB/s", (int)(100 * done / total), total / 1e6,
                 speed / 1e6);
    else
        snprintf(out, size, "%.1f MB, %.1f MB/s", done / 1e6, speed / 1e6);
}

static void progress_draw(const struct hub_progress *progress)
{
    static const char full[] = "########################";
    int width = sizeof full - 1;
    double share = progress->total > 0 ? (double)progress->done / (double)progress->total : 0;
    char figures[64];
    char line[160];

    progress_format(figures, sizeof figures, progress);
    snprintf(line, sizeof line, "%-17s [%-*.*s] %s", progress->name, width, (int)(share * width),
             full, figures);
    terminal_redraw(line);
}

void hub_progress_start(struct hub_progress *progress, const char *name, int64_t done,
                        int64_t total)
{
    double now = clock_seconds();

    *progress = (struct hub_progress){
        name, done, done, total, now, now, terminal_is_capable(STDERR_FILENO)};
    if (progress->on_terminal)
        progress_draw(progress);
    else if (done > 0)
        log_info("resuming %s after %.1f MB", name, (double)done / 1e6);
    else
        log_info("downloading %s", name);
}

void hub_progress_update(struct hub_progress *progress, int64_t done)
{
    double now = clock_seconds();
    double interval = progress->on_terminal ? seconds_between_bars : seconds_between_lines;
    char figures[64];

    progress->done = done;
    if (now - progress->shown_at < interval)
        return;
    progress->shown_at = now;
    if (progress->on_terminal) {
        progress_draw(progress);
    } else {
        progress_format(figures, sizeof figures, progress);
        log_info("%s: %s", progress->name, figures);
    }
}

/* Leaves the terminal at the start of a line. */
void hub_progress_end(struct hub_progress *progress)
{
    if (!progress->on_terminal)
        return;
    progress->shown_at = clock_seconds();
    progress_draw(progress);
    log_put("\n");
}
