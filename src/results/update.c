#include "syzencoder/results/update.h"

#include "store_private.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/span.h"

#include <stdlib.h>

struct update_result {
    uint64_t text;
    size_t row;
    struct span rest; /* of its line, after the origin, in the file of lines */
};

struct update_program {
    struct journal_key key;
    struct span origin;
};

static const char *path_of(const struct store *store)
{
    return store->parts[store_has(store, STORE_ROWS) ? STORE_ROWS : STORE_LINES].path;
}

static int by_text(const void *left, const void *right)
{
    const struct update_result *a = left, *b = right;

    return (a->text > b->text) - (a->text < b->text);
}

static bool add_result(void *data, const struct journal_result *result, struct error *err)
{
    struct update *update = data;
    size_t row = update->result_count;
    struct update_result *results =
        memory_grow(update->results, &update->result_capacity, row + 1, sizeof *results, err);

    if (!results)
        return false;
    update->results = results;

    size_t start = row > 0 ? results[row - 1].rest.end : 0;
    results[update->result_count++] = (struct update_result){
        result->key.text,
        row,
        {start + origin_size(result->line, result->line_size), start + result->line_size},
    };
    return true;
}

static bool list_results(struct update *update, struct error *err)
{
    update->result_count = 0;
    if (!store_visit(path_of(update->store), add_result, update, err))
        return false;
    if (update->result_count > 0)
        qsort(update->results, update->result_count, sizeof *update->results, by_text);
    return true;
}

static const struct update_result *find_result(const struct update *update, uint64_t text)
{
    if (update->result_count == 0)
        return NULL;
    return bsearch(&(struct update_result){.text = text}, update->results, update->result_count,
                   sizeof *update->results, by_text);
}

bool update_start(struct update *update, struct error *err)
{
    saved_set_release(&update->store->saved);
    return list_results(update, err);
}

bool update_add(struct update *update, struct journal_key key, json_t *origin, bool *saved,
                struct error *err)
{
    size_t start = update->origins.size;
    struct update_program *programs = memory_grow(update->programs, &update->program_capacity,
                                                  update->program_count + 1, sizeof *programs, err);

    if (!programs)
        return false;
    update->programs = programs;
    origin_write(&update->origins, origin);
    programs[update->program_count++] = (struct update_program){key, {start, update->origins.size}};
    *saved = find_result(update, key.text) != NULL;
    return buffer_check(&update->origins, err);
}

/* Appends a range of one of the store's files. */
static bool read_part(struct buffer *out, const struct store_file *part, struct span range,
                      struct error *err)
{
    char *room = buffer_extend(out, span_length(range));

    return buffer_check(out, err) &&
           file_read_at(fileno(part->file), part->path, room, span_length(range), range.start, err);
}

static bool copy_result(const struct update *update, struct store *staged,
                        const struct update_program *program, const struct update_result *result,
                        struct error *err)
{
    const struct store *store = update->store;
    size_t size = store->width * sizeof(float), start = NPY_HEADER_SIZE + result->row * size;
    struct buffer line = {0}, row = {0};

    buffer_append(&line, update->origins.data + program->origin.start,
                  span_length(program->origin));

    bool ok = read_part(&line, &store->parts[STORE_LINES], result->rest, err) &&
              (size == 0 || read_part(&row, &store->parts[STORE_ROWS],
                                      (struct span){start, start + size}, err)) &&
              store_append(staged,
                           &(struct journal_result){program->key, line.data, line.size,
                                                    (const void *)row.data, store->width},
                           err);
    buffer_release(&line);
    buffer_release(&row);
    return ok;
}

bool update_finish(struct update *update, json_t *settings, struct error *err)
{
    struct store staged = {0};
    size_t before = update->result_count;
    bool ok = list_results(update, err) && store_stage(&staged, update->store, settings, err);

    for (size_t i = 0; ok && i < update->program_count; i++) {
        const struct update_result *result = find_result(update, update->programs[i].key.text);

        /* A bad program has none, and was reported. */
        ok = !result || copy_result(update, &staged, &update->programs[i], result, err);
    }
    if (ok && staged.count == 0 && before > 0)
        ok = error_set(err, ERROR_INVALID, "%s is kept, as the input holds no good program",
                       path_of(update->store));
    ok = ok && store_publish(&staged, update->store, err);
    if (ok)
        log_info("%s had %zu results and now has %zu, of which %zu were computed",
                 path_of(update->store), before, staged.count, update->result_count - before);
    store_unstage(&staged);
    return ok;
}

void update_release(struct update *update)
{
    free(update->results);
    free(update->programs);
    buffer_release(&update->origins);
    *update = (struct update){0};
}
