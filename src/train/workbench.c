#include "workbench.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"

#include <stdarg.h>

/* A step is cut into passes of this many tokens, so memory does not grow with --batch. */
enum { PASS_ROWS = 1024 };

static const double seconds_between_reports = 10;

bool workbench_init(struct workbench *bench, const struct run *run,
                    const struct model_config *config, struct error *err)
{
    struct backend_bounds bounds = encoder_bounds(config);

    bench->run = run;
    bench->rows = round_up(max_size(config->max_tokens, PASS_ROWS), ROW_MULTIPLE);
    bench->reported_at = clock_seconds();
    bench->backend = backend_new(&run->backend, &bounds, err);
    bench->ctx = bench->backend ? compute_acquire(bench->backend) : NULL;
    return bench->backend != NULL;
}

void workbench_release(struct workbench *bench)
{
    if (bench->ctx)
        compute_release(bench->ctx);
    backend_free(bench->backend);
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
                        const struct model *model, const struct weights *changes,
                        enum precision precision, struct error *err)
{
    fixed->encoder = fixed->base = encoder_new(bench->ctx, model, precision, err);
    if (fixed->base && changes)
        fixed->encoder = fixed->derived = encoder_derive(bench->ctx, fixed->base, changes, err);
    if (fixed->encoder)
        fixed->workspace = workspace_new(&model->config, bench->rows, err);
    return fixed->workspace != NULL;
}

void fixed_encoder_release(struct fixed_encoder *fixed)
{
    workspace_free(fixed->workspace);
    encoder_free(fixed->derived);
    encoder_free(fixed->base);
    *fixed = (struct fixed_encoder){0};
}
