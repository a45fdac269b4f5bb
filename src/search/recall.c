/* Finds the programs of saved vectors in the files that they came from. Each is read once. */
#include "syzencoder/search/entry.h"

#include "syzencoder/base/memory.h"
#include "syzencoder/formats/reader.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct wanted {
    struct entry *entry;
    char *source;
    uint64_t digest; /* of its text or, if no journal has that, of its id */
};

static int by_source_and_digest(const void *left, const void *right)
{
    const struct wanted *a = left, *b = right;
    int order = strcmp(a->source, b->source);

    return order ? order : (a->digest > b->digest) - (a->digest < b->digest);
}

static bool want_entry(struct wanted *wanted, struct entry *entry, struct error *err)
{
    json_t *summary = entry_describe(entry, err);
    const json_t *source = json_object_get(summary, "source");

    *wanted = (struct wanted){
        entry,
        summary ? memory_copy(json_string_value(source), json_string_length(source), err) : NULL,
        entry->key.text ? entry->key.text : entry->key.id,
    };
    json_decref(summary);
    return wanted->source != NULL;
}

/* `list` is of one source. */
static bool hand_out(struct wanted *list, size_t count, uint64_t digest,
                     const struct reader_item *item, struct error *err)
{
    struct wanted *found = bsearch(&(struct wanted){.source = list->source, .digest = digest}, list,
                                   count, sizeof *list, by_source_and_digest);

    if (!found || found->entry->calls)
        return true;
    while (found > list && found[-1].digest == digest)
        found--;
    for (; found < list + count && found->digest == digest; found++) {
        if (!found->entry->calls && !entry_keep_calls(found->entry, item->text, item->size, err))
            return false;
    }
    return true;
}

/* Its bad programs were reported when it was embedded. */
static bool read_source(struct wanted *list, size_t count, const atomic_bool *stop,
                        struct error *err)
{
    struct stat status;

    if (stat(list->source, &status) != 0 || !S_ISREG(status.st_mode))
        return true;

    struct reader *reader = reader_new(&list->source, 1, NULL, err);
    struct reader_item item;
    bool ok = reader != NULL;

    for (enum reader_status found; ok && (found = reader_next(reader, &item, err)) != READER_END;) {
        if (*stop) {
            ok = error_set(err, ERROR_CANCELLED, "stopped");
        } else if (found == READER_FAULT) {
            ok = err->kind != ERROR_MEMORY;
        } else {
            struct journal_key key = journal_key_of(item.id, item.text, item.size);

            ok = hand_out(list, count, key.text, &item, err) &&
                 hand_out(list, count, key.id, &item, err);
        }
    }
    reader_free(reader);
    return ok;
}

static bool check_all_found(const struct wanted *list, size_t count, struct error *err)
{
    const struct wanted *first = NULL;
    size_t missing = 0;

    for (size_t i = count; i-- > 0;) {
        if (!list[i].entry->calls) {
            first = &list[i];
            missing++;
        }
    }
    if (!first)
        return true;
    if (strcmp(first->source, first->entry->store) == 0)
        return error_set(err, ERROR_NOT_FOUND,
                         "%s does not say where its programs came from; embed --update adds that",
                         first->source);
    return error_set(err, ERROR_NOT_FOUND,
                     "the text of %zu saved programs is not where it was: %s has one from %s; run "
                     "this where embed ran, or follow the input with embed --update",
                     missing, first->entry->store, first->source);
}

bool entries_recall(const struct entries *entries, const atomic_bool *stop, struct error *err)
{
    struct wanted *list = memory_new(entries->count, sizeof *list, err);
    size_t count = 0;
    bool ok = list != NULL;

    for (size_t i = 0; ok && i < entries->count; i++)
        ok = entries->list[i]->calls || want_entry(&list[count++], entries->list[i], err);
    if (ok)
        qsort(list, count, sizeof *list, by_source_and_digest);
    for (size_t start = 0, end = 0; ok && start < count; start = end) {
        while (end < count && strcmp(list[end].source, list[start].source) == 0)
            end++;
        ok = read_source(list + start, end - start, stop, err);
    }
    ok = ok && check_all_found(list, count, err);
    while (count > 0)
        free(list[--count].source);
    free(list);
    return ok;
}
