/* A download on standard error: a bar on a terminal, else a log line now and then. */
#include "download.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/terminal.h"

#include <unistd.h>

static const double seconds_between_bars = 0.1, seconds_between_lines = 5;

static void show(struct download *download)
{
    static const char full[] = "########################";
    struct progress *progress = &download->progress;
    double done = (double)download->blob.size, total = (double)download->file.size;
    double share = total > 0 ? done / total : 0;
    double seconds = (progress->shown_at = clock_seconds()) - progress->started_at;
    double speed = seconds > 0 ? (done - (double)progress->first) / seconds : 0;
    int width = sizeof full - 1;
    char figures[64], line[160];

    if (total > 0)
        snprintf(figures, sizeof figures, "%d%% of %.1f MB, %.1f MB/s", (int)(100 * share),
                 total / 1e6, speed / 1e6);
    else
        snprintf(figures, sizeof figures, "%.1f MB, %.1f MB/s", done / 1e6, speed / 1e6);
    snprintf(line, sizeof line, "%-17s [%-*.*s] %s", download->file.name, width,
             (int)(share * width), full, figures);
    if (progress->on_terminal)
        terminal_redraw(line);
    else
        log_info("%s: %s", download->file.name, figures);
}

void progress_update(struct download *download)
{
    struct progress *progress = &download->progress;
    int64_t first = download->transfer.offset;
    double now = clock_seconds();

    if (progress->started_at == 0) {
        *progress = (struct progress){now, now, first, terminal_is_capable(STDERR_FILENO)};
        if (progress->on_terminal)
            show(download);
        else if (first > 0)
            log_info("resuming %s after %.1f MB", download->file.name, (double)first / 1e6);
        else
            log_info("downloading %s", download->file.name);
    } else if (now - progress->shown_at >=
               (progress->on_terminal ? seconds_between_bars : seconds_between_lines)) {
        show(download);
    }
}

void progress_end(struct download *download)
{
    if (download->progress.on_terminal) {
        show(download);
        log_put("\n");
    }
    download->progress = (struct progress){0};
}
