#include "syzencoder/results/entry.h"

#include "syzencoder/base/digest.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/formats/corpus.h"
#include "syzencoder/syz/program.h"

#include <stdlib.h>
#include <string.h>

struct origin origin_of_item(const struct reader_item *item)
{
    return (struct origin){item->id, item->source, item->title,
                           json_is_integer(json_object_get(item->record, "id"))};
}

struct entry *entry_new(const struct origin *origin, struct error *err)
{
    size_t id = strlen(origin->id) + 1, source = strlen(origin->source) + 1;
    size_t title = origin->title ? strlen(origin->title) + 1 : 0;
    struct entry *entry = memory_new(1, sizeof *entry + id + source + title, err);

    if (entry)
        entry->origin = (struct origin){
            memcpy(entry->strings, origin->id, id),
            memcpy(entry->strings + id, origin->source, source),
            title ? memcpy(entry->strings + id + source, origin->title, title) : NULL,
            origin->numbered,
        };
    return entry;
}

void entry_free(struct entry *entry)
{
    if (!entry)
        return;
    free(entry->text);
    free(entry->reached.ids);
    free(entry);
}

bool entry_fill(struct entry *entry, const struct reader_item *item, struct entry_wants wants,
                struct error *err)
{
    struct journal_key *key = &entry->key;

    if (wants.digests && !key->text) {
        key->id = digest_short(item->id, strlen(item->id));
        key->text = digest_short(item->text, item->size);
    }
    if (wants.text && !entry->text) {
        entry->text = memory_copy(item->text, item->size, err);
        entry->text_size = item->size;
        entry->user_version = item->user_version ? *item->user_version : CORPUS_USER_VERSION;
    }
    key->has_coverage |= wants.traits && item->coverage;
    return (!wants.text || entry->text) &&
           (!wants.traits || key->traits.kind ||
            traits_find(&key->traits, NULL, item->text, item->size, err)) &&
           (!wants.points || !item->coverage ||
            coverage_list_points(&entry->reached, wants.points, item->coverage, err));
}

bool entry_write_calls(struct buffer *out, const struct entry *entry, struct error *err)
{
    struct program program = {0};
    bool ok = program_parse(&program, entry->text, entry->text_size, false, err);

    for (size_t i = 0; ok && i < program.line_count; i++) {
        const struct program_line *line = &program.lines[i];

        if (program_line_is_call(line))
            buffer_append(out, program.text.data + line->text.start, span_length(line->text));
    }
    program_release(&program);
    return ok && buffer_check(out, err);
}

bool entries_take(struct entries *entries, struct entry *entry, struct error *err)
{
    struct entry **list = entry ? memory_grow(entries->list, &entries->capacity, entries->count + 1,
                                              sizeof(struct entry *), err)
                                : NULL;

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
