#include "session.h"

#include "interrupt.h"
#include "meter.h"
#include "results.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"

#include <string.h>
#include <unistd.h>

struct session_settings session_settings;

const struct option_spec session_reading_options[] = {
    {"raw", OPTION_SWITCH, SESSION_FIELD(query.raw),
     .help = "Read the text as it is, without cleaning it.", .flag_only = true},
    SERVICE_CANONICAL_OPTION(SESSION_FIELD(query.canonical)),
    {"max-tokens", OPTION_COUNT, SESSION_FIELD(query.max_tokens), "N",
     .help = "Read up to N tokens at once. The default is the model's or classifier's length, but "
             "tokenize reads everything.",
     .flag_only = true},
    {0},
};

const struct option_spec session_output_options[] = {
    {"output", OPTION_TEXT, SESSION_FIELD(output), "OUT",
     .help = "Write to this file in place of standard output.", .letter = 'o', .flag_only = true},
    {"overwrite", OPTION_SWITCH, SESSION_FIELD(overwrite),
     .help = "Discard the output files that exist, and write all of them anew.", .flag_only = true},
    {0},
};

const struct option_spec session_overflow_options[] = {SESSION_OVERFLOW_OPTION, {0}};

static bool output_is_taken;

const char *session_output_path(void)
{
    static const char *const standard[] = {"-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"};
    const char *path = output_is_taken ? NULL : session_settings.output;

    for (size_t i = 0; path && i < COUNT_OF(standard); i++) {
        if (strcmp(path, standard[i]) == 0)
            return NULL;
    }
    return path;
}

void session_print_to_standard_output(void)
{
    output_is_taken = true;
}

bool session_check_inputs(const char *path, struct operands inputs, struct error *err)
{
    struct stat output, input;

    if (!path || stat(path, &output) != 0 || !S_ISREG(output.st_mode))
        return true;
    for (char **name = inputs.values; name < inputs.values + inputs.count; name++) {
        if (manager_is_address(*name) && !manager_check(*name, inputs_filter.manager.stop, err))
            return error_prefix(err, "%s is kept", path);
        if (manager_is_address(*name))
            continue;
        if ((strcmp(*name, "-") == 0 ? fstat(STDIN_FILENO, &input) : stat(*name, &input)) != 0)
            return error_from_errno(err, "%s is kept: cannot open %s", path, *name);
        if (file_is_same(&input, &output))
            return error_set(err, ERROR_INVALID, "%s is both an input and the output", path);
    }
    return true;
}

static void show_progress(const struct session *session, enum session_event event)
{
    static void (*const actions[])(struct meter *) = {
        [SESSION_WORKS] = meter_draw,
        [SESSION_DELIVERS] = meter_share_terminal,
        [SESSION_LOGS] = meter_erase,
        [SESSION_ENDS] = meter_end,
    };
    static struct meter meter;

    meter.done = session->done;
    meter.skipped = session->skipped;
    if (event == SESSION_STARTS)
        meter_start(&meter, session->total);
    else
        actions[event](&meter);
}

static struct session session_of_flags(enum query_kind kind)
{
    inputs_filter.manager.stop = interrupt_watch();
    return (struct session){
        .kind = kind,
        .settings = &session_settings,
        .output = session_output_path(),
        .filter = &inputs_filter,
        .interrupted = inputs_filter.manager.stop,
        .watch = meter_is_wanted() ? show_progress : NULL,
    };
}

/* A download goes on through a signal's handler, but a read of a pipe must not. */
static bool start(struct session *session, const char *saved, const char *usual, struct error *err)
{
    const char *classifier =
        session_settings.classifier ? session_settings.classifier : session_settings.classifiers;

    interrupt_watch();

    bool ok = model_choose_or(&session_settings.service, classifier, saved, usual, err) &&
              session_start(session, err);
    interrupt_break_reads();
    return ok;
}

static enum outcome finish(struct session *session, bool ok, struct error *err)
{
    session_release(session);
    if (ok && session->failures > 0)
        ok = error_set(err, ERROR_INVALID, "%zu bad program%s left out", session->failures,
                       session->failures == 1 ? " or file was" : "s or files were");
    return ok ? OUTCOME_DONE : session->bad_options ? OUTCOME_MISUSED : OUTCOME_FAILED;
}

enum outcome session_run(enum query_kind kind, session_work *work, struct operands operands,
                         struct error *err)
{
    struct session session = session_of_flags(kind);
    bool overwrite = session_settings.overwrite;
    bool ok = (!overwrite || session_check_inputs(session.output, operands, err)) &&
              start(&session, overwrite ? NULL : session.output, HUB_DEFAULT_MODEL, err) &&
              work(&session, operands, err);

    return finish(&session, ok, err);
}

enum outcome session_run_scout(session_work *work, struct operands operands, struct error *err)
{
    struct session session = session_of_flags(QUERY_EMBED);

    return finish(&session, start(&session, NULL, "scout", err) && work(&session, operands, err),
                  err);
}

/* Saved vectors may be of a model that is neither bundled nor cached: the hub's is then tried. */
static bool start_comparing(struct session *session, const char *saved, struct error *err)
{
    return start(session, saved, saved ? HUB_DEFAULT_MODEL : "scout", err);
}

enum outcome session_compare(session_comparison *work, struct operands operands, size_t queries,
                             struct error *err)
{
    const struct service_settings *service = &session_settings.service;
    struct session session = session_of_flags(QUERY_EMBED);
    struct vector_source source = {&session, .start = start_comparing};
    struct operands inputs = {operands.values + queries, .count = operands.count - queries};
    struct backend *backend = backend_new(&service->device.cpu, &(struct backend_bounds){0}, err);

    interrupt_break_reads();

    bool ok = backend && session_check_inputs(session.output, operands, err) &&
              results_may_print(err) &&
              vector_source_add(&source, (struct operands){operands.values, .count = queries}, err);
    size_t split = source.path_count;

    ok = ok && vector_source_add(&source, inputs, err) &&
         (!(service->model || service->revision) || vector_source_start(&source, err)) &&
         work(&source, (struct span){0, split}, (struct span){split, source.path_count}, backend,
              err);
    if (ok && source.truncated > 0)
        log_warning("%zu of %zu programs were cut, so they may look alike when only their starts "
                    "are; --overflow window reads on, and --model scout reads every call",
                    source.truncated, source.count);
    vector_source_release(&source);
    backend_free(backend);
    return finish(&session, ok, err);
}
