#include "syzencoder/results/update.h"

#include "store_private.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/span.h"

#include <stdlib.h>

struct update_result {
    size_t row;
    struct span rest; /* of its line, after the origin, in the file of lines */
};

static bool list_result(void *data, const struct journal_result *result, struct error *err)
{
    struct update *update = data;
    size_t start = update->lines_size;
    struct update_result *results = memory_grow(update->results, &update->capacity,
                                                update->texts.count + 1, sizeof *results, err);
    uint32_t number;

    if (!results)
        return false;
    update->results = results;
    if (!hash_index_reserve(&update->texts, 1, err) ||
        !saved_line_read(&update->line, result->line, result->line_size, false, err))
        return false;
    update->lines_size += result->line_size;
    hash_index_add(&update->texts, result->key.text, &number);
    results[number] = (struct update_result){update->rows++,
                                             {start + update->line.origin_end, update->lines_size}};
    return true;
}

bool update_start(struct update *update, struct error *err)
{
    update->rows = update->lines_size = 0;
    return store_visit(store_main_part(update->store)->path, list_result, update, err);
}

bool update_add(struct update *update, const struct entry *entry, bool *saved, struct error *err)
{
    struct entry *copy = entry_new(&entry->origin, err);

    if (copy)
        copy->key = entry->key;
    *saved = hash_index_find(&update->texts, entry->key.text) != HASH_ABSENT;
    return entries_take(&update->programs, copy, err);
}

/* Appends a range of one of the store's files. */
static bool read_part(struct buffer *out, const struct store_file *part, struct span range,
                      struct error *err)
{
    char *room = buffer_extend(out, span_length(range));

    return buffer_check(out, err) &&
           file_read_at(fileno(part->file), part->path, room, span_length(range), range.start, err);
}

static bool copy_result(struct store *staged, const struct store *store, const struct entry *entry,
                        const struct update_result *result, struct error *err)
{
    size_t size = store->width * sizeof(float), start = NPY_HEADER_SIZE + result->row * size;
    struct buffer line = {0}, row = {0};

    buffer_puts(&line, "{");
    origin_write(&line, "id", "", &entry->origin);

    bool ok = read_part(&line, &store->parts[STORE_LINES], result->rest, err) &&
              (size == 0 || read_part(&row, &store->parts[STORE_ROWS],
                                      (struct span){start, start + size}, err)) &&
              store_append(staged,
                           &(struct journal_result){entry->key, line.data, line.size,
                                                    (const void *)row.data, store->width},
                           err);
    buffer_release(&line);
    buffer_release(&row);
    return ok;
}

bool update_finish(struct update *update, struct error *err)
{
    struct store staged = {0}, *store = update->store;
    const char *path = store_main_part(store)->path;
    size_t before = update->rows;
    bool ok =
        (store->count == before || update_start(update, err)) && store_stage(&staged, store, err);

    for (size_t i = 0; ok && i < update->programs.count; i++) {
        const struct entry *entry = update->programs.list[i];
        uint32_t number = hash_index_find(&update->texts, entry->key.text);

        /* A bad program has no result, and was reported. */
        ok = number == HASH_ABSENT ||
             copy_result(&staged, store, entry, &update->results[number], err);
    }
    if (ok && staged.count == 0 && before > 0)
        ok = error_set(err, ERROR_INVALID, "%s is kept, as the input holds no good program", path);
    ok = ok && store_publish(&staged, store, err);
    if (ok)
        log_info("%s had %zu results and now has %zu, of which %zu were computed", path, before,
                 staged.count, update->rows - before);
    store_unstage(&staged);
    return ok;
}

void update_release(struct update *update)
{
    entries_release(&update->programs);
    hash_index_release(&update->texts);
    saved_line_release(&update->line);
    free(update->results);
}
