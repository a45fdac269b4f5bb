#include "syzencoder/wire/vectors.h"

#include "syzencoder/base/log.h"
#include "syzencoder/wire/pipeline.h"

#include <stdlib.h>
#include <string.h>

/* Where the vectors of one file, or of a run of files with programs, are going. */
struct feed {
    struct vector_source *source;
    vector_taker *take;
    void *data;
    const char *path;
    struct saved_line line;
    bool trusting; /* it has said that vectors without a journal are taken on trust */
};

/* Forgets the settings that change no direction, or only by rounding. */
static void loosen(json_t *settings)
{
    json_object_del(settings, "normalize");
    json_object_del(settings, "encoding");
    json_object_del(settings, JOURNAL_ARITHMETIC);
}

static json_t *settings_of_vectors(void)
{
    return json_pack("{ss ss}", "command", query_kind_names[QUERY_EMBED], "pooling",
                     pooling_names[POOLING_MEAN]);
}

static bool check_saved(struct vector_source *source, const char *path, struct error *err)
{
    json_t *saved = store_read_settings(path, err), *wanted = settings_of_vectors();

    if (saved && !source->saved) {
        source->saved = path;
        source->settings = json_incref(saved);
        loosen(saved);
    }

    bool ok = saved && (wanted || error_no_memory(err)) && journal_check(saved, wanted, err) &&
              journal_check(saved, source->settings, err);
    json_decref(saved);
    json_decref(wanted);
    return ok || error_prefix(err, "cannot use %s", path);
}

static bool add_path(struct vector_source *source, const char *path, struct error *err)
{
    char **paths =
        memory_grow(source->paths, &source->capacity, source->path_count + 1, sizeof *paths, err);

    if (!paths)
        return false;
    source->paths = paths;

    char *copy = paths[source->path_count++] = memory_copy(path, strlen(path), err);
    return copy && (!store_is_at(copy) || check_saved(source, copy, err));
}

bool vector_source_add(struct vector_source *source, struct operands operands, struct error *err)
{
    struct walk walk = {operands.values, operands.count, .filter = source->session->filter};
    bool ok = true;

    for (enum walk_status found; ok && (found = walk_next(&walk, err)) != WALK_END;) {
        /* The reader will meet the same fault, and report it then. */
        if (found == WALK_FAULT)
            ok = err->kind != ERROR_MEMORY && add_path(source, walk.path, err);
        else if (!store_is_companion(walk.path))
            ok = add_path(source, walk.path, err);
    }
    walk_release(&walk);
    return ok;
}

static bool check_width(struct vector_source *source, size_t width, struct error *err)
{
    if (source->width == 0)
        source->width = width;
    return width == source->width ||
           error_set(err, ERROR_INVALID, "its vector has %zu numbers, not %zu", width,
                     source->width);
}

bool vector_source_start(struct vector_source *source, struct error *err)
{
    struct session *session = source->session;

    if (!source->start(session, source->saved, err))
        return false;

    /* Hashing the weights takes a second, so it is skipped where there is no journal to check. */
    json_t *now = source->saved ? session_describe(session, settings_of_vectors(), err) : NULL;
    loosen(now);

    bool ok = !source->saved || (now && journal_check(source->settings, now, err)) ||
              error_prefix(err, "cannot use %s", source->saved);
    json_decref(now);
    return ok && (check_width(source, session->service->model->config.hidden, err) ||
                  error_prefix(err, "--model must name the one that made the saved vectors"));
}

static bool start_for_program(void *data, struct error *err)
{
    return vector_source_start(((struct feed *)data)->source, err);
}

/* Takes the entry. */
static bool deliver(struct feed *feed, struct entry *entry, const float *vector, struct error *err)
{
    feed->source->count++;
    feed->source->truncated += entry->truncated;
    return feed->take(feed->data, entry, vector, feed->source->width, err);
}

static bool take_program(void *data, struct pipeline_result *result, struct error *err)
{
    struct entry *entry = result->entry;

    result->entry = NULL;
    return deliver(data, entry, result->query->results->vectors.values, err);
}

/* Delivers the line that the feed has read. `fallback` fills in its origin. */
static bool deliver_line(struct feed *feed, const struct journal_result *saved,
                         struct origin fallback, struct error *err)
{
    const struct saved_line *line = &feed->line;
    struct origin origin = line->origin;
    size_t width = saved->width ? saved->width : line->vector.size / sizeof(float);

    origin.id = origin.id ? origin.id : fallback.id;
    origin.source = origin.source ? origin.source : fallback.source;
    if (width == 0)
        return error_set(err, ERROR_INVALID, "%s: a line has no \"embedding\"", fallback.source);
    if (!check_width(feed->source, width, err))
        return error_prefix(err, "%s", fallback.source);

    struct entry *entry = entry_new(&origin, err);
    if (!entry)
        return false;
    entry->key = saved->key;
    entry->store = feed->path;
    entry->token_count = line->token_count;
    entry->truncated = line->truncated;
    return deliver(feed, entry, saved->width ? saved->row : (const void *)line->vector.data, err);
}

static bool take_saved(void *data, const struct journal_result *saved, struct error *err)
{
    struct feed *feed = data;

    if (*feed->source->session->interrupted)
        return error_set(err, ERROR_CANCELLED, "stopped");
    if (!saved_line_read(&feed->line, saved->line, saved->line_size, true, err))
        return error_prefix(err, "%s", feed->path);
    return deliver_line(feed, saved, (struct origin){.id = "", .source = feed->path}, err);
}

/* A line of a file without a journal, as from a redirection. */
static bool take_unverified(void *data, const struct reader_item *item, bool *used,
                            struct error *err)
{
    struct feed *feed = data;

    if (!saved_line_read(&feed->line, item->text, item->size, true, err))
        return err->kind != ERROR_MEMORY;

    const char *id = feed->line.origin.id ? feed->line.origin.id : item->place;
    struct journal_result saved = {.key.id = digest_short(id, strlen(id))};

    *used = feed->line.vector.size > 0;
    if (*used && !feed->trusting)
        log_warning(
            "%s: nothing says which model made these saved vectors; they are taken on trust",
            item->place);
    feed->trusting |= *used;
    return !*used ||
           deliver_line(feed, &saved, (struct origin){.id = id, .source = item->source}, err);
}

bool vector_source_read(struct vector_source *source, struct span files, struct entry_wants wants,
                        vector_taker *take, void *data, struct error *err)
{
    struct feed feed = {.source = source, .take = take, .data = data};
    struct pipeline_consumer programs = {.take = take_program,
                                         .take_line = take_unverified,
                                         .start = start_for_program,
                                         .data = &feed,
                                         .wants = wants};
    bool ok = true;

    if (span_length(files) == 0)
        log_warning("the input holds no program");
    for (size_t start = files.start, end = start; ok && start < files.end; start = end) {
        feed.path = source->paths[start];
        /* Neighbouring files that hold programs share a pipeline, which keeps the cores busy. */
        while (end < files.end && !store_is_at(source->paths[end]))
            end++;
        if (end > start)
            ok = pipeline_run(source->session,
                              (struct operands){source->paths + start, .count = end - start},
                              &programs, err);
        else
            ok = store_visit(source->paths[end++], take_saved, &feed, err);
    }
    saved_line_release(&feed.line);
    return ok;
}

bool vector_source_is_by_call(const struct vector_source *source)
{
    const char *saved = json_string_value(json_object_get(source->settings, "form"));

    return saved ? strcmp(saved, form_names[FORM_CALLS]) == 0 : source->session->form == FORM_CALLS;
}

void vector_source_release(struct vector_source *source)
{
    while (source->path_count > 0)
        free(source->paths[--source->path_count]);
    free(source->paths);
    json_decref(source->settings);
}
