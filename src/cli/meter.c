#include "meter.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/terminal.h"

#include <stdio.h>
#include <unistd.h>

static const double seconds_between_draws = 0.2;

bool meter_is_wanted(void)
{
    return terminal_is_capable(STDERR_FILENO);
}

void meter_start(struct meter *meter, size_t total)
{
    double now = clock_seconds();

    *meter = (struct meter){.total = total, .started_at = now, .enabled = meter_is_wanted()};
}

static void format_line(char *out, size_t size, const struct meter *meter)
{
    size_t count = meter->done + meter->skipped, total = meter->total;
    double rate = (double)meter->done / (meter->drawn_at - meter->started_at);

    if (meter->done == 0) {
        snprintf(out, size, total > 0 ? "%zu of %zu programs" : "%zu programs", count, total);
    } else if (count >= total) {
        snprintf(out, size, "%zu programs, %.*f/s", count, rate < 10 ? 2 : 0, rate);
    } else {
        size_t left = (size_t)((double)(total - count) / rate);

        snprintf(out, size, "%zu of %zu programs (%zu%%), %.*f/s, %zu:%02zu:%02zu left", count,
                 total, 100 * count / total, rate < 10 ? 2 : 0, rate, left / 3600, left / 60 % 60,
                 left % 60);
    }
}

void meter_draw(struct meter *meter)
{
    double now = clock_seconds();
    char line[160];

    if (!meter->enabled || now - meter->drawn_at < seconds_between_draws)
        return;
    meter->drawn_at = now;
    meter->visible = true;
    format_line(line, sizeof line, meter);
    terminal_redraw(line);
}

void meter_erase(struct meter *meter)
{
    if (meter->visible)
        terminal_redraw("");
    meter->visible = false;
}

void meter_share_terminal(struct meter *meter)
{
    if (meter->visible && isatty(STDOUT_FILENO))
        meter_erase(meter);
}

void meter_end(struct meter *meter)
{
    meter_erase(meter);
    if (meter->enabled && meter->done + meter->skipped > 1) {
        meter->drawn_at = 0;
        meter_draw(meter);
        fputc('\n', stderr);
    }
    *meter = (struct meter){0};
}
