#include "syzencoder/reach/scorer_cache.h"

#include "syzencoder/base/list.h"
#include "syzencoder/base/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The least charge keeps the list short enough to walk. */
static const size_t most_bytes = 32 * MIB, least_charge = 128 * KIB;

struct entry {
    struct list link;
    struct scorer *scorer;
    size_t borrowers, charge, count;
    char files[][DIGEST_HEX_SIZE]; /* [count] their digests */
};

struct scorer_cache {
    pthread_mutex_t lock;
    struct list entries; /* the one used last comes first */
};

struct scorer_cache *scorer_cache_new(struct error *err)
{
    struct scorer_cache *cache = memory_new(1, sizeof *cache, err);

    if (cache) {
        pthread_mutex_init(&cache->lock, NULL);
        list_init(&cache->entries);
    }
    return cache;
}

static void entry_free(struct entry *entry)
{
    list_remove(&entry->link);
    scorer_free(entry->scorer);
    free(entry);
}

void scorer_cache_free(struct scorer_cache *cache)
{
    if (!cache)
        return;
    list_for_each (node, &cache->entries)
        entry_free(CONTAINER_OF(node, struct entry, link));
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static struct entry *find(struct scorer_cache *cache, const struct classifier_file *const *files,
                          size_t count)
{
    list_for_each (node, &cache->entries) {
        struct entry *entry = CONTAINER_OF(node, struct entry, link);
        size_t same = 0;

        while (entry->count == count && same < count &&
               memcmp(entry->files[same], files[same]->sha256, DIGEST_HEX_SIZE) == 0)
            same++;
        if (same == count)
            return entry;
    }
    return NULL;
}

static struct entry *entry_new(const struct classifier_file *const *files, size_t count,
                               struct error *err)
{
    const struct reach_model *models[SCORER_MOST_MODELS];
    struct entry *entry = memory_new(1, sizeof *entry + count * DIGEST_HEX_SIZE, err);

    if (!entry)
        return NULL;
    list_init(&entry->link);
    for (entry->count = 0; entry->count < count; entry->count++) {
        models[entry->count] = &files[entry->count]->reach;
        memcpy(entry->files[entry->count], files[entry->count]->sha256, DIGEST_HEX_SIZE);
    }
    entry->scorer = scorer_new(models, count, err);
    if (!entry->scorer) {
        free(entry);
        return NULL;
    }
    entry->charge = max_size(scorer_bytes(entry->scorer), least_charge);
    return entry;
}

static void evict(struct scorer_cache *cache)
{
    size_t bytes = 0;

    list_for_each (node, &cache->entries) {
        struct entry *entry = CONTAINER_OF(node, struct entry, link);

        bytes += entry->charge;
        if (bytes > most_bytes && entry->borrowers == 0)
            entry_free(entry);
    }
}

/* Merging takes about a millisecond, so it holds the lock, and no list is merged twice. */
const struct scorer *scorer_cache_borrow(struct scorer_cache *cache,
                                         const struct classifier_file *const *files, size_t count,
                                         struct error *err)
{
    pthread_mutex_lock(&cache->lock);

    struct entry *found = find(cache, files, count);
    struct entry *entry = found ? found : entry_new(files, count, err);
    const struct scorer *scorer = entry ? entry->scorer : NULL;
    if (entry) {
        entry->borrowers++;
        list_remove(&entry->link);
        list_append(cache->entries.next, &entry->link);
    }
    if (!found)
        evict(cache);
    pthread_mutex_unlock(&cache->lock);
    return scorer;
}

void scorer_cache_give_back(struct scorer_cache *cache, const struct scorer *scorer)
{
    if (!scorer)
        return;
    pthread_mutex_lock(&cache->lock);

    struct list *node = cache->entries.next;
    while (CONTAINER_OF(node, struct entry, link)->scorer != scorer)
        node = node->next;
    CONTAINER_OF(node, struct entry, link)->borrowers--;
    pthread_mutex_unlock(&cache->lock);
}
