#include "syzencoder/search/entry.h"

#include "syzencoder/base/memory.h"
#include "syzencoder/formats/corpus.h"

#include <stdlib.h>
#include <string.h>

struct entry *entry_new(struct journal_key key, const char *summary, size_t size, struct error *err)
{
    struct entry *entry = memory_new(1, sizeof *entry + size, err);

    if (entry) {
        entry->key = key;
        entry->summary_size = size;
        memcpy(entry->summary, summary, size);
    }
    return entry;
}

void entry_free(struct entry *entry)
{
    if (entry)
        free(entry->calls);
    free(entry);
}

json_t *entry_describe(const struct entry *entry, struct error *err)
{
    static const struct json_limits limits = {.depth = 4, .values = 1000};
    json_t *summary = json_parse(entry->summary, entry->summary_size, &limits, 0, err);

    if (!summary || json_object_get(summary, "source") || !entry->store ||
        json_object_set_new(summary, "source",
                            json_lossy_string(entry->store, strlen(entry->store))) == 0)
        return summary;
    json_decref(summary);
    error_no_memory(err);
    return NULL;
}

/* Inside a string, these quotes would have been escaped. */
bool entry_is_truncated(const struct entry *entry)
{
    static const char member[] = "\"truncated\":true";

    return memmem(entry->summary, entry->summary_size, member, strlen(member)) != NULL;
}

bool entry_keep_calls(struct entry *entry, const char *text, size_t size, struct error *err)
{
    struct buffer calls = {0};

    if (corpus_text_of(&calls, text, size, err))
        entry->calls = memory_copy(calls.data, calls.size, err);
    buffer_release(&calls);
    return entry->calls != NULL;
}

bool entries_take(struct entries *entries, struct entry *entry, struct error *err)
{
    struct entry **list = memory_grow(entries->list, &entries->capacity, entries->count + 1,
                                      sizeof(struct entry *), err);

    if (!list) {
        entry_free(entry);
        return false;
    }
    entries->list = list;
    list[entries->count++] = entry;
    return true;
}

void entries_release(struct entries *entries)
{
    while (entries->count > 0)
        entry_free(entries->list[--entries->count]);
    free(entries->list);
    *entries = (struct entries){0};
}
