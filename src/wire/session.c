#include "syzencoder/wire/session.h"

#include "syzencoder/base/log.h"
#include "syzencoder/wire/pipeline.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each of several is named after its file, as in a daemon's folder. */
static bool load_classifiers(struct session *session, struct error *err)
{
    const struct service *service = session->service;
    struct query_options *options = &session->options;
    const char *path = session->settings->classifier;

    if (path) {
        options->classifier =
            classifier_load(service->engine, service->model, basename(path), path, path, err);
        return options->classifier != NULL;
    }
    options->classifiers = session->classifiers;
    for (path = session->settings->classifiers;
         options->classifier_count < session->settings->classifier_count;
         path += strlen(path) + 1) {
        const char *file = basename(path), *suffix = strrchr(file, '.');
        char name[CLASSIFIER_NAME_SIZE];

        if (suffix && strcmp(suffix, ".safetensors") != 0)
            suffix = NULL;
        snprintf(name, sizeof name, "%.*s", suffix ? (int)(suffix - file) : INT_MAX, file);
        if (strcmp(name, "id") == 0 || strcmp(name, "source") == 0 || strcmp(name, "title") == 0)
            return error_set(err, ERROR_INVALID, "rename %s: a line has its own \"%s\"", path,
                             name);

        struct classifier *loaded =
            classifier_load(service->engine, service->model, name, path, path, err);
        if (!loaded)
            return false;
        session->classifiers[options->classifier_count++] = loaded;
    }
    return true;
}

bool session_start(struct session *session, struct error *err)
{
    struct service_settings settings = session->settings->service;

    /* The pipeline bounds the tokens itself. Attributions take turns, so more would delay all. */
    settings.engine.queue_tokens = SIZE_MAX / 2;
    settings.engine.queue_attributions = 2;
    session->options = session->settings->query;
    session->service = service_open(&settings, session->interrupted, err);
    if (!session->service ||
        (session->kind != QUERY_TOKENIZE &&
         !(service_start(session->service, &settings, err) && load_classifiers(session, err))))
        return false;

    /* A trial shows what the options come to, for this model and classifier. */
    struct query *query = query_new(session->service, session->kind, &session->options, err);
    session->bad_options = !query && err->kind == ERROR_INVALID;
    if (!query)
        return false;
    session->form = query->readings->input_options.form;
    session->options.method = query->options.method;
    session->options.steps = query->options.steps;
    session->options.normalize = query->options.normalize;
    query_free(query);
    return true;
}

void session_release(struct session *session)
{
    classifier_drop(session->options.classifier);
    for (size_t i = 0; i < session->options.classifier_count; i++)
        classifier_drop(session->classifiers[i]);
    service_free(session->service);
}

void session_notify(const struct session *session, enum session_event event)
{
    if (session->watch)
        session->watch(session, event);
}

void session_report(struct session *session, const char *place, const struct error *failure)
{
    session_notify(session, SESSION_LOGS);
    log_error("%s%s%s", place ? place : "", place ? ": " : "", failure->message);
    session->failures++;
    session->skipped++;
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

/* Raise a number here when a release changes the results of those options by more than rounding. */
static int arithmetic_of(const struct session *session)
{
    bool is_exact = session->settings->service.device.precision == PRECISION_F32;

    return is_exact && session->options.tolerance == 0 ? 1 : 2;
}

static bool digest_model_file(char hex[DIGEST_HEX_SIZE], const struct service *service,
                              const char *name, struct error *err)
{
    struct file_path path = path_join(service->model->folder, name);
    struct digest digest;
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return error_from_errno(err, "cannot open %s", path.text);

    bool ok = digest_of_file(&digest, fd, path.text, err);
    if (ok)
        digest_to_hex(hex, &digest);
    close(fd);
    return ok;
}

json_t *session_describe(const struct session *session, json_t *own, struct error *err)
{
    const struct query_options *options = &session->options;
    const struct service *service = session->service;
    char tokenizer[DIGEST_HEX_SIZE], config[DIGEST_HEX_SIZE];
    const char *weights = service->engine ? model_fingerprint(service->model, err) : "";

    if (!weights || !digest_model_file(tokenizer, service, "tokenizer.json", err) ||
        !digest_model_file(config, service, "config.json", err)) {
        json_decref(own);
        return NULL;
    }

    size_t windows = options->overflow == OVERFLOW_WINDOW ? service->limits.windows : 1;
    json_t *settings = json_pack(
        "{ss ss ss ss ss? ss si ss sb sI ss sI}", "command", query_kind_names[session->kind],
        "model.safetensors", weights, "tokenizer.json", tokenizer, "config.json", config,
        "classifier", options->classifier ? options->classifier->file->sha256 : NULL, "precision",
        precision_names[session->settings->service.device.precision], JOURNAL_ARITHMETIC,
        arithmetic_of(session), "form", form_names[session->form], "raw", options->raw,
        "max-tokens", (json_int_t)tokens_read(session), "overflow",
        overflow_names[options->overflow], "max-windows", (json_int_t)windows);
    if (json_object_update_new(settings, own) == 0)
        return settings;
    json_decref(settings);
    error_no_memory(err);
    return NULL;
}

struct saver {
    struct store store;
    struct buffer line;
};

static bool save_result(void *data, struct pipeline_result *result, struct error *err)
{
    struct saver *saver = data;
    struct buffer *line = &saver->line;

    buffer_truncate(line, 0);
    pipeline_write_line(line, result, store_has(&saver->store, STORE_ROWS));
    return buffer_check(line, err) &&
           store_append(&saver->store,
                        &(struct journal_result){result->entry->key, line->data, line->size,
                                                 result->query->results->vectors.values,
                                                 saver->store.width},
                        err);
}

static bool fill_store(struct session *session, struct operands inputs, struct saver *saver,
                       struct update *update, struct error *err)
{
    struct store *store = &saver->store;
    bool has_journal = store_has(store, STORE_JOURNAL), embeds = session->kind == QUERY_EMBED;
    struct pipeline_consumer consumer = {
        save_result, .data = saver,
        .wants = {.digests = has_journal, .traits = has_journal && embeds}, .store = store,
        .update = update};
    struct error ignored;

    if (store->count > 0 && !update)
        log_info("%s already holds %zu results", session->output, store->count);

    bool ok = pipeline_run(session, inputs, &consumer, err);
    if (ok && !update && store->saved.unclaimed > 0)
        log_warning("%s keeps %zu results of programs that are not in this input%s",
                    session->output, store->saved.unclaimed, embeds ? "; --update drops them" : "");
    return store_flush(store, ok ? err : &ignored) && ok;
}

static bool update_store(struct session *session, struct operands inputs, struct saver *saver,
                         struct error *err)
{
    struct update update = {.store = &saver->store};

    if (!store_has(update.store, STORE_JOURNAL))
        return error_set(err, ERROR_INVALID, "--update needs a regular file, and %s is none",
                         session->output);

    /* What could not be read is not gone. */
    bool ok = update_start(&update, err) && fill_store(session, inputs, saver, &update, err) &&
              (session->unread == 0 ||
               error_set(err, ERROR_INVALID,
                         "some input could not be read, so %s has gained the new results but kept "
                         "all the old",
                         session->output)) &&
              update_finish(&update, err);
    update_release(&update);
    return ok;
}

bool session_save(struct session *session, struct operands inputs, json_t *own, struct error *err)
{
    /* Hashing the weights takes a second, so it is skipped where there is no journal. */
    struct store_options options = {
        session->output, session->output ? session_describe(session, own, err) : own,
        session->service->model->config.hidden, session->settings->overwrite};
    struct saver saver = {0};
    bool ok = (options.settings || !session->output) && store_open(&saver.store, &options, err) &&
              (session->settings->update ? update_store(session, inputs, &saver, err)
                                         : fill_store(session, inputs, &saver, NULL, err));

    store_release(&saver.store);
    buffer_release(&saver.line);
    json_decref(options.settings);
    return ok;
}

bool session_may_replace(const struct session *session, const char *path, struct error *err)
{
    struct stat status;

    return session->failures == 0 || stat(path, &status) != 0 || status.st_size == 0 ||
           error_set(err, ERROR_INVALID, "%s is kept, as some input could not be read", path);
}
