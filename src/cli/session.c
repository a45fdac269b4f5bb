#include "session.h"

#include "interrupt.h"
#include "syzencoder/base/digest.h"
#include "syzencoder/base/log.h"
#include "syzencoder/results/store.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct session_settings session_settings;

const struct option_spec session_reading_options[] = {
    {"raw", OPTION_SWITCH, SESSION_FIELD(query.raw),
     .help = "Read the text as it is, with its comments, blanks and line ends.", .flag_only = true},
    SERVICE_CANONICAL_OPTION(SESSION_FIELD(query.canonical)),
    {"max-tokens", OPTION_COUNT, SESSION_FIELD(query.max_tokens), "N",
     .help = "Tokens to read at once. Without it, as many as the model or classifier takes; "
             "tokenize reads whole programs.",
     .flag_only = true},
    {0},
};

const struct option_spec session_output_options[] = {
    {"output", OPTION_TEXT, SESSION_FIELD(output), "OUT",
     .help = "The file to write, in place of standard output. A run with a line for each "
             "program goes on where an earlier one stopped.",
     .letter = 'o', .flag_only = true},
    {"overwrite", OPTION_SWITCH, SESSION_FIELD(overwrite),
     .help = "Discard what OUT holds, and start again.", .flag_only = true},
    {0},
};

const char *session_output_path(void)
{
    static const char *const standard[] = {"-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"};
    const char *path = session_settings.output;

    for (size_t i = 0; path && i < COUNT_OF(standard); i++) {
        if (strcmp(path, standard[i]) == 0)
            return NULL;
    }
    return path;
}

/* Each is named after its file, as in a daemon's folder. */
static bool load_classifiers(struct session *session, const char *paths, size_t count,
                             struct error *err)
{
    const struct service *service = session->service;

    session->options.classifiers = session->classifiers;
    for (const char *path = paths; count-- > 0; path += strlen(path) + 1) {
        const char *file = basename(path), *suffix = strrchr(file, '.');
        char name[CLASSIFIER_NAME_SIZE];

        if (suffix && strcmp(suffix, ".safetensors") != 0)
            suffix = NULL;
        snprintf(name, sizeof name, "%.*s", suffix ? (int)(suffix - file) : INT_MAX, file);
        if (strcmp(name, "id") == 0)
            return error_set(err, ERROR_INVALID, "rename %s: a line has an \"id\" already", path);

        struct classifier *loaded =
            classifier_load(service->engine, service->model, name, path, path, err);
        if (!loaded)
            return false;
        session->classifiers[session->options.classifier_count++] = loaded;
    }
    return true;
}

static bool start_engine(struct session *session, struct error *err)
{
    struct engine_settings *engine = &session_settings.service.engine;
    struct service *service = session->service;
    const char *path = session_settings.classifier;

    /* The pipeline bounds the tokens itself. Attributions take turns, so more would delay all. */
    engine->queue_tokens = SIZE_MAX / 2;
    engine->queue_attributions = 2;
    if (!service_start(service, &session_settings.service, err))
        return false;
    if (path)
        session->options.classifier =
            classifier_load(service->engine, service->model, basename(path), path, path, err);
    return (!path || session->options.classifier) &&
           load_classifiers(session, session_settings.classifiers,
                            session_settings.classifier_count, err);
}

/*
 * The limit in force, so that giving the default value describes the same run. 0 is no limit or,
 * with several classifiers, that of each.
 */
static size_t tokens_read(const struct session *session)
{
    const struct query_options *options = &session->options;

    if (options->max_tokens > 0 || session->kind == QUERY_TOKENIZE || options->classifier_count > 0)
        return options->max_tokens;
    return options->classifier ? options->classifier->file->max_tokens
                               : session->service->model->default_tokens;
}

/* 0 if it is out of range, which the journal's check will then report. */
static size_t saved_count(const json_t *saved, const char *name, size_t most)
{
    json_int_t count = json_integer_value(json_object_get(saved, name));

    return count > 0 && (uintmax_t)count <= most ? (size_t)count : 0;
}

/* These two defaults have not always been the same, so without its flag each follows the journal.
 */
static bool follow_saved(struct session *session, const char *path, struct error *err)
{
    const struct service *service = session->service;
    struct query_options *options = &session->options;

    if (!path || session->kind == QUERY_TOKENIZE || !store_holds_results(path))
        return true;

    json_t *saved = store_read_settings(path, err);
    if (!saved) /* Opening the store will say what is wrong with it. */
        return err->kind != ERROR_MEMORY;

    size_t tokens = saved_count(saved, "max-tokens", service->model->config.max_tokens);
    if (options->max_tokens == 0 && tokens > 0 && tokens != tokens_read(session)) {
        log_info("taking --max-tokens %zu from %s", tokens, path);
        options->max_tokens = tokens;
    }
    if (options->steps == 0)
        options->steps = saved_count(saved, "steps", service->limits.steps);
    json_decref(saved);
    return true;
}

/* Also learns what the options come to, for this model and classifier. */
static bool check_options(struct session *session, struct error *err)
{
    struct query *query = query_new(session->service, session->kind, &session->options, err);

    if (!query)
        return false;
    session->form = query->input_options.form;
    session->options.method = query->options.method;
    session->options.steps = query->options.steps;
    session->options.normalize = query->options.normalize;
    query_free(query);
    return true;
}

bool session_check_overwrite(struct operands operands, struct error *err)
{
    const char *path = session_settings.output;
    struct stat output;
    struct stat input;

    if (!session_settings.overwrite || !path || stat(path, &output) != 0 ||
        !S_ISREG(output.st_mode))
        return true;
    for (char **name = operands.values; name < operands.values + operands.count; name++) {
        if ((strcmp(*name, "-") == 0 ? fstat(STDIN_FILENO, &input) : stat(*name, &input)) != 0)
            return error_from_errno(err, "%s is kept: cannot open %s", path, *name);
        if (input.st_dev == output.st_dev && input.st_ino == output.st_ino)
            return error_set(err, ERROR_INVALID, "%s is both an input and the output", path);
    }
    return true;
}

static enum outcome load_and_work(struct session *session, session_work *work,
                                  struct operands operands, struct error *err)
{
    const char *resumed = session_settings.overwrite ? NULL : session_output_path();
    const char *classifier =
        session_settings.classifier ? session_settings.classifier : session_settings.classifiers;

    if (session_check_overwrite(operands, err) &&
        model_choose(&session_settings.service, classifier, resumed, err))
        session->service = service_open(&session_settings.service, session->interrupted, err);
    if (!session->service || (session->kind != QUERY_TOKENIZE && !start_engine(session, err)))
        return OUTCOME_FAILED;
    if (!follow_saved(session, session_settings.saved ? session_settings.saved : resumed, err))
        return OUTCOME_FAILED;
    if (!check_options(session, err))
        return err->kind == ERROR_INVALID ? OUTCOME_MISUSED : OUTCOME_FAILED;
    interrupt_break_reads();
    if (!work(session, operands, err))
        return OUTCOME_FAILED;
    if (session->failures == 0)
        return OUTCOME_DONE;
    error_set(err, ERROR_INVALID, "%zu bad program%s left out", session->failures,
              session->failures == 1 ? " or file was" : "s or files were");
    return OUTCOME_FAILED;
}

enum outcome session_run(enum query_kind kind, session_work *work, struct operands operands,
                         struct error *err)
{
    struct session session = {
        .kind = kind,
        .interrupted = interrupt_watch(),
        .options = session_settings.query,
    };
    enum outcome outcome = load_and_work(&session, work, operands, err);

    classifier_drop(session.options.classifier);
    for (size_t i = 0; i < session.options.classifier_count; i++)
        classifier_drop(session.classifiers[i]);
    service_free(session.service);
    return outcome;
}

static bool digest_model_file(char hex[DIGEST_HEX_SIZE], const struct service *service,
                              const char *name, struct error *err)
{
    char *path = memory_format(err, "%s/%s", service->folder, name);

    if (!path)
        return false;

    struct digest digest;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = fd >= 0 ? digest_of_file(&digest, fd, path, err)
                      : error_from_errno(err, "cannot open %s", path);

    if (ok)
        digest_to_hex(hex, &digest);
    if (fd >= 0)
        close(fd);
    free(path);
    return ok;
}

json_t *session_describe(const struct session *session, json_t *own, struct error *err)
{
    const struct query_options *options = &session->options;
    const struct service *service = session->service;
    char tokenizer[DIGEST_HEX_SIZE], config[DIGEST_HEX_SIZE];
    const char *weights = service->engine ? model_fingerprint(service->model, err) : "";

    if (!weights || !digest_model_file(tokenizer, service, "tokenizer.json", err) ||
        !digest_model_file(config, service, "config.json", err))
        return NULL;

    size_t windows = options->overflow == OVERFLOW_WINDOW ? service->limits.windows : 1;
    json_t *settings =
        json_pack("{ss ss ss ss ss? ss sb sI ss sI}", "command", query_kind_names[session->kind],
                  "model.safetensors", weights, "tokenizer.json", tokenizer, "config.json", config,
                  "classifier", options->classifier ? options->classifier->file->sha256 : NULL,
                  "precision", precision_names[session_settings.service.device.precision], "raw",
                  options->raw, "max-tokens", (json_int_t)tokens_read(session), "overflow",
                  overflow_names[options->overflow], "max-windows", (json_int_t)windows);
    if (settings && json_object_update(settings, own) == 0 &&
        json_object_set_new(settings, "form", json_string(form_names[session->form])) == 0)
        return settings;
    json_decref(settings);
    error_no_memory(err);
    return NULL;
}
