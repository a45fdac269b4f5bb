/* Finds the programs of saved vectors in the files or managers that they came from. Each is read
 * once. */
#include "syzencoder/results/entry.h"

#include "syzencoder/base/digest.h"
#include "syzencoder/base/hash.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The entries that are looked for are marked. Those with one source and text form a chain. */
struct recall {
    struct entry **list;
    struct entry_wants wants;
    struct strings sources;
    struct hash_index chains;
    uint32_t *firsts, *nexts; /* by chain, and by entry */
};

static bool look_for(struct recall *recall, uint32_t index, struct error *err)
{
    struct entry *entry = recall->list[index];
    const struct journal_key *key = &entry->key;
    const char *path = entry->origin.source;
    uint32_t source, chain;

    entry->marked = entry->store && ((recall->wants.text && !entry->text) ||
                                     (recall->wants.traits && !key->traits.kind) ||
                                     (recall->wants.points && key->has_coverage));
    if (!entry->marked)
        return true;
    if (!strings_add(&recall->sources, path, strlen(path), &source, err) ||
        !hash_index_reserve(&recall->chains, 1, err))
        return false;

    /* Without a journal, only the id is known. */
    bool is_new =
        hash_index_add(&recall->chains, source + (key->text ? key->text : key->id), &chain);
    recall->nexts[index] = is_new ? HASH_ABSENT : recall->firsts[chain];
    recall->firsts[chain] = index;
    return true;
}

/* Copies of a program may each list other coverage. The chain's first entry gets all of it. */
static bool hand_out(const struct recall *recall, uint64_t hash, const struct reader_item *item,
                     struct error *err)
{
    uint32_t chain = hash_index_find(&recall->chains, hash);
    struct entry_wants wants = recall->wants;

    for (uint32_t i = chain == HASH_ABSENT ? chain : recall->firsts[chain];
         i != HASH_ABSENT && (wants.points || recall->list[i]->marked); i = recall->nexts[i]) {
        if (!entry_fill(recall->list[i], item, wants, err))
            return error_prefix(err, "%s", item->place);
        recall->list[i]->marked = false;
        wants.points = NULL;
    }
    return true;
}

/* Its bad programs were reported when it was embedded. */
static bool read_source(const struct recall *recall, uint32_t source, const atomic_bool *stop,
                        struct error *err)
{
    char *path = (char *)strings_get(&recall->sources, source, NULL);
    struct stat status;

    if (!manager_is_address(path) && (stat(path, &status) != 0 || !S_ISREG(status.st_mode)))
        return true;

    struct walk_filter filter = {.manager.stop = stop};
    struct reader *reader = reader_new(&path, 1, &filter, err);
    struct reader_item item;
    bool ok = reader != NULL;

    for (enum reader_status found; ok && (found = reader_next(reader, &item, err)) != READER_END;) {
        if (*stop)
            ok = error_set(err, ERROR_CANCELLED, "stopped");
        else if (found == READER_FAULT)
            ok = err->kind != ERROR_MEMORY;
        else
            ok = hand_out(recall, source + digest_short(item.text, item.size), &item, err) &&
                 hand_out(recall, source + digest_short(item.id, strlen(item.id)), &item, err);
    }
    reader_free(reader);
    return ok;
}

static bool check_all_found(const struct entries *entries, struct error *err)
{
    const struct entry *first = NULL;
    size_t missing = 0;

    for (size_t i = 0; i < entries->count; i++) {
        if (entries->list[i]->marked && missing++ == 0)
            first = entries->list[i];
    }
    if (first && strcmp(first->origin.source, first->store) == 0)
        return error_set(err, ERROR_NOT_FOUND,
                         "%s does not say where its programs came from; embed --update records it",
                         first->store);
    return !first ||
           error_set(err, ERROR_NOT_FOUND,
                     "the text of %zu saved programs is not where it was: %s has one from %s; run "
                     "this where embed ran, or follow the input with embed --update",
                     missing, first->store, first->origin.source);
}

bool entries_recall(const struct entries *entries, struct entry_wants wants,
                    const atomic_bool *stop, struct error *err)
{
    struct recall recall = {entries->list, wants,
                            .firsts = memory_new(entries->count, sizeof(uint32_t), err),
                            .nexts = memory_new(entries->count, sizeof(uint32_t), err)};
    bool ok = recall.firsts && recall.nexts;

    for (uint32_t i = 0; ok && i < entries->count; i++)
        ok = look_for(&recall, i, err);
    for (uint32_t i = 0; ok && i < recall.sources.index.count; i++)
        ok = read_source(&recall, i, stop, err);
    strings_release(&recall.sources);
    hash_index_release(&recall.chains);
    free(recall.firsts);
    free(recall.nexts);
    return ok && check_all_found(entries, err);
}
