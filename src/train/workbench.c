#include "workbench.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"

#include <stdarg.h>
#include <stdlib.h>

static const double seconds_between_reports = 10;

bool workbench_init(struct workbench *bench, const struct run *run,
                    const struct model_config *config, enum precision precision, struct error *err)
{
    bench->run = run;
    bench->reported_at = clock_seconds();
    bench->device =
        device_open(&(struct device_settings){precision, .cpu = run->backend}, config, err);
    bench->rows = bench->device ? bench->device->training_tokens : 0;
    return bench->device != NULL;
}

void workbench_release(struct workbench *bench)
{
    device_close(bench->device);
    *bench = (struct workbench){0};
}

bool workbench_pulse(struct workbench *bench, struct error *err, const char *format, ...)
{
    if (bench->run->stop && *bench->run->stop)
        return error_set(err, ERROR_CANCELLED, "stopped");
    if (clock_seconds() - bench->reported_at < seconds_between_reports)
        return true;

    char line[200];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    log_info("%s", line);
    bench->reported_at = clock_seconds();
    return true;
}

bool fixed_encoder_init(struct fixed_encoder *fixed, const struct workbench *bench,
                        const struct model *model, const struct weights *changes, struct error *err)
{
    fixed->encoder = fixed->base = encoder_new(bench->device, model, err);
    if (fixed->base && changes)
        fixed->encoder = fixed->derived = encoder_derive(fixed->base, changes, err);
    if (fixed->encoder)
        fixed->workspace = workspace_new(bench->device, bench->rows, err);
    if (fixed->workspace)
        fixed->states = memory_new(bench->rows, model->config.hidden * sizeof(float), err);
    return fixed->states != NULL;
}

void fixed_encoder_release(struct fixed_encoder *fixed)
{
    free(fixed->states);
    workspace_free(fixed->workspace);
    encoder_free(fixed->derived);
    encoder_free(fixed->base);
    *fixed = (struct fixed_encoder){0};
}
