#include "vectors.h"

#include "interrupt.h"
#include "results.h"
#include "syzencoder/base/log.h"
#include "syzencoder/results/embedding.h"

#include <stdlib.h>
#include <string.h>

const struct option_spec vectors_embedding_options[] = {SESSION_OVERFLOW_OPTION, {0}};

/* A session's work has no context of its own. */
static struct {
    const struct vectors_command *command;
    struct vectors_run run;
} current;

/* Where the vectors of one file, or of a run of files with programs, are going. */
struct feed {
    struct vectors_run *run;
    const struct vectors_consumer *consumer;
    const char *path;
    struct origin_cache files;
    bool trusting; /* it has said that vectors without a journal are taken on trust */
};

static bool add_file(struct file_list *files, const char *path, struct error *err)
{
    char **paths =
        memory_grow(files->paths, &files->capacity, files->count + 1, sizeof *paths, err);

    if (!paths)
        return false;
    files->paths = paths;
    paths[files->count] = memory_copy(path, strlen(path), err);
    return paths[files->count++] != NULL;
}

static bool list_files(struct file_list *files, char **operands, size_t count, struct error *err)
{
    struct walk *walk = walk_new(operands, count, &inputs_filter, err);
    bool ok = walk != NULL;
    const char *path;

    for (enum walk_status found; ok && (found = walk_next(walk, &path, err)) != WALK_END;) {
        /* The reader will meet the same fault, and report it then. */
        if (found == WALK_FAULT)
            ok = err->kind != ERROR_MEMORY && add_file(files, path, err);
        else if (!store_is_companion(path))
            ok = add_file(files, path, err);
    }
    walk_free(walk);
    return ok;
}

static void file_list_release(struct file_list *files)
{
    while (files->count > 0)
        free(files->paths[--files->count]);
    free(files->paths);
}

/* The queries' files and then the inputs', or NULL after the last. */
static const char *file_at(const struct vectors_run *run, size_t index)
{
    if (index < run->queries.count)
        return run->queries.paths[index];
    index -= run->queries.count;
    return index < run->inputs.count ? run->inputs.paths[index] : NULL;
}

static const char *first_file(const struct vectors_run *run, bool saved)
{
    const char *path;

    for (size_t i = 0; (path = file_at(run, i)) && store_is_at(path) != saved; i++)
        continue;
    return path;
}

static bool check_saved(const struct vectors_run *run, struct error *err)
{
    const char *path;

    for (size_t i = 0; (path = file_at(run, i)); i++) {
        if (!store_is_at(path))
            continue;

        json_t *saved = store_read_settings(path, err);
        bool ok = saved && journal_check(saved, run->settings, err);
        json_decref(saved);
        if (!ok)
            return error_prefix(err, "cannot use %s", path);
    }
    return true;
}

static bool check_and_work(struct vectors_run *run, struct error *err)
{
    if (!check_saved(run, err) || !current.command->work(run, err))
        return false;
    if (run->truncated > 0)
        log_warning("%zu of %zu programs were cut, so they may look alike when only their starts "
                    "are; --overflow window reads on, and --model scout reads every call",
                    run->truncated, run->count);
    return true;
}

/* Hashing the weights takes a second, so it is skipped where there is no journal to check. */
static json_t *describe_session(const struct session *session, bool in_full, struct error *err)
{
    json_t *own = json_pack("{ss ss}", "pooling", pooling_names[POOLING_MEAN], "form",
                            form_names[session->form]);
    json_t *settings = own && in_full ? session_describe(session, own, err) : json_incref(own);

    if (!own)
        error_no_memory(err);
    json_decref(own);
    return settings;
}

static bool work_with_model(struct session *session, struct operands operands, struct error *err)
{
    struct vectors_run *run = &current.run;

    (void)operands;
    run->session = session;
    run->backend = device_backend(session->service->device);
    run->width = session_width(session);
    run->settings = describe_session(session, first_file(run, true) != NULL, err);
    return run->settings && check_and_work(run, err);
}

/* All must agree with the first, but for what does not change a direction. */
static bool adopt_settings(struct vectors_run *run, const char *path, struct error *err)
{
    run->settings = store_read_settings(path, err);
    if (!run->settings)
        return error_prefix(err, "cannot use %s", path);
    json_object_del(run->settings, "normalize");
    json_object_del(run->settings, "encoding");
    return json_object_update_new(run->settings,
                                  json_pack("{ss ss}", "command", query_kind_names[QUERY_EMBED],
                                            "pooling", pooling_names[POOLING_MEAN])) == 0 ||
           error_no_memory(err);
}

static bool work_without_model(struct vectors_run *run, struct operands operands, struct error *err)
{
    run->backend =
        backend_new(&session_settings.service.device.cpu, &(struct backend_bounds){0}, err);

    bool ok = run->backend && session_check_overwrite(operands, err) &&
              adopt_settings(run, first_file(run, true), err) && check_and_work(run, err);
    backend_free(run->backend);
    return ok;
}

static bool choose_model(const char *saved, struct error *err)
{
    struct service_settings *service = &session_settings.service;
    const char *name = current.command->default_model;

    if (saved || !name || service->model || service->revision)
        return model_choose(service, NULL, saved, err);
    service->model = memory_copy(name, strlen(name), err);
    return service->model != NULL;
}

static enum outcome choose_and_work(struct vectors_run *run, struct operands operands,
                                    struct error *err)
{
    const struct service_settings *service = &session_settings.service;
    const char *saved = first_file(run, true);

    if (saved && !first_file(run, false) && !service->model && !service->revision)
        return work_without_model(run, operands, err) ? OUTCOME_DONE : OUTCOME_FAILED;
    session_settings.saved = saved;
    return choose_model(saved, err) ? session_run(QUERY_EMBED, work_with_model, operands, err)
                                    : OUTCOME_FAILED;
}

enum outcome vectors_run_command(const struct vectors_command *command, struct operands operands,
                                 struct error *err)
{
    struct vectors_run *run = &current.run;
    size_t queries = command->query_operands;
    enum outcome outcome = OUTCOME_FAILED;

    current.command = command;
    run->interrupted = interrupt_watch();
    if (list_files(&run->queries, operands.values, queries, err) &&
        list_files(&run->inputs, operands.values + queries, operands.count - queries, err))
        outcome = choose_and_work(run, operands, err);
    file_list_release(&run->queries);
    file_list_release(&run->inputs);
    json_decref(run->settings);
    return outcome;
}

static bool find_identity(struct feed *feed, struct entry *entry, struct error *err)
{
    json_t *summary = entry_describe(entry, err);

    if (summary)
        entry->identity = origin_identity(&feed->files, summary);
    json_decref(summary);
    return summary != NULL;
}

static bool check_width(struct vectors_run *run, size_t width, struct error *err)
{
    if (run->width == 0)
        run->width = width;
    return width == run->width ||
           error_set(err, ERROR_INVALID, "its vector has %zu numbers, not %zu", width, run->width);
}

/* Takes the entry. */
static bool deliver(struct feed *feed, struct entry *entry, const float *vector, struct error *err)
{
    const struct vectors_consumer *consumer = feed->consumer;

    if (consumer->wants_identity && !find_identity(feed, entry, err)) {
        entry_free(entry);
        return false;
    }
    feed->run->count++;
    feed->run->truncated += entry_is_truncated(entry);
    return consumer->take(consumer->data, entry, vector, feed->run->width, err);
}

static bool take_program(void *data, const struct pipeline_result *result, struct error *err)
{
    struct feed *feed = data;
    const struct vectors_consumer *consumer = feed->consumer;
    struct text text = result->text;
    struct buffer line = {0};

    results_write_line(&line, result, true);

    struct entry *entry =
        buffer_check(&line, err) ? entry_new(result->key, line.data, line.size, err) : NULL;
    buffer_release(&line);
    if (entry && (!consumer->wants_calls || entry_keep_calls(entry, text.data, text.size, err)) &&
        (!consumer->wants_twins || journal_key_add_twins(&entry->key, text.data, text.size, err)))
        return deliver(feed, entry, result->query->results->vectors.values, err);
    entry_free(entry);
    return false;
}

static bool take_summary(struct feed *feed, const struct journal_result *saved, struct error *err)
{
    struct entry *entry = check_width(feed->run, saved->width, err)
                              ? entry_new(saved->key, saved->line, saved->line_size, err)
                              : NULL;

    if (!entry)
        return error_prefix(err, "%s", feed->path);
    entry->store = feed->path;
    return deliver(feed, entry, saved->row, err);
}

/* Takes `origin`. */
static void write_summary(struct buffer *line, json_t *origin, const json_t *record)
{
    origin_write(line, origin);
    buffer_printf(line, ",\"token_count\":%" JSON_INTEGER_FORMAT ",\"truncated\":%s}",
                  json_integer_value(json_object_get(record, "token_count")),
                  json_is_true(json_object_get(record, "truncated")) ? "true" : "false");
    json_decref(origin);
}

/* Takes `fallback`, the origin for a record that has none. */
static bool take_record(struct feed *feed, struct journal_key key, const json_t *record,
                        json_t *fallback, const struct buffer *floats, struct error *err)
{
    struct buffer line = {0};

    write_summary(&line, origin_of_record(record, fallback), record);

    bool ok =
        buffer_check(&line, err) &&
        take_summary(feed,
                     &(struct journal_result){key, line.data, line.size, (const void *)floats->data,
                                              floats->size / sizeof(float)},
                     err);
    json_decref(fallback);
    buffer_release(&line);
    return ok;
}

static bool take_saved(void *data, const struct journal_result *saved, struct error *err)
{
    static const struct json_limits limits = {.depth = 4, .values = MIB};
    struct feed *feed = data;

    if (*feed->run->interrupted)
        return error_set(err, ERROR_CANCELLED, "stopped");
    if (saved->width > 0)
        return take_summary(feed, saved, err);

    json_t *record = json_parse(saved->line, saved->line_size, &limits, 0, err);
    struct buffer floats = {0};
    bool ok =
        ((record && embedding_read(&floats, record, err)) || error_prefix(err, "%s", feed->path)) &&
        take_record(feed, saved->key, record, json_pack("{sn}", "id"), &floats, err);

    buffer_release(&floats);
    json_decref(record);
    return ok;
}

/* A line of a file without a journal, as from a redirection. */
static bool take_unverified(void *data, const struct reader_item *item, bool *used,
                            struct error *err)
{
    struct feed *feed = data;
    struct buffer floats = {0};
    struct error unfit;
    struct journal_key key = {.id = digest_short(item->id, strlen(item->id))};

    *used = embedding_read(&floats, item->record, &unfit) &&
            floats.size == feed->run->width * sizeof(float);
    if (*used && !feed->trusting)
        log_warning(
            "%s: nothing says which model made these saved vectors; they are taken on trust",
            item->place);
    feed->trusting |= *used;

    bool ok =
        buffer_check(&floats, err) &&
        (!*used || take_record(feed, key, item->record, pipeline_origin_of(item), &floats, err));
    buffer_release(&floats);
    return ok;
}

bool vectors_read(struct vectors_run *run, const struct file_list *files,
                  const struct vectors_consumer *consumer, struct error *err)
{
    struct feed feed = {.run = run, .consumer = consumer};
    struct pipeline_consumer programs = {
        .take = take_program,
        .take_record = take_unverified,
        .data = &feed,
        .wants_text = consumer->wants_calls || consumer->wants_twins,
    };
    bool ok = true;

    if (files == &run->inputs && files->count == 0)
        log_warning("the input holds no program");
    for (size_t start = 0, end = 0; ok && start < files->count; start = end) {
        feed.path = files->paths[start];
        /* Neighbouring files that hold programs share a pipeline, which keeps the cores busy. */
        while (end < files->count && run->session && !store_is_at(files->paths[end]))
            end++;
        if (end > start) {
            struct operands operands = {files->paths + start, .count = end - start};

            ok = pipeline_run(run->session, operands, &programs, err);
        } else {
            ok = store_visit(files->paths[end++], take_saved, &feed, err);
        }
    }
    return ok;
}
