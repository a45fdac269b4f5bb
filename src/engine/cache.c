#include "cache.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

enum {
    BYTES_PER_BUCKET = 2048,
    MALLOC_OVERHEAD = 16,
    FEWEST_ENTRIES = 16,
};

struct entry {
    struct table_entry keyed;
    struct list use;
    size_t size;
    char result[];
};

static size_t cost_of(size_t size)
{
    return sizeof(struct entry) + size + MALLOC_OVERHEAD;
}

bool cache_init(struct cache *cache, size_t capacity, struct error *err)
{
    *cache = (struct cache){.capacity = capacity};
    list_init(&cache->by_use);
    return table_init(&cache->table, capacity / BYTES_PER_BUCKET, err);
}

static void shrink_to(struct cache *cache, size_t bytes)
{
    if (cache->used <= bytes)
        return;
    list_for_each (node, &cache->by_use) {
        struct entry *entry = CONTAINER_OF(node, struct entry, use);

        table_remove(&cache->table, &entry->keyed);
        list_remove(&entry->use);
        cache->used -= cost_of(entry->size);
        free(entry);
        if (cache->used <= bytes)
            break;
    }
}

void cache_release(struct cache *cache)
{
    shrink_to(cache, 0);
    table_release(&cache->table);
}

bool cache_get(struct cache *cache, const struct digest *key, void *out)
{
    struct table_entry *found = table_find(&cache->table, key);

    if (!found)
        return false;

    struct entry *entry = CONTAINER_OF(found, struct entry, keyed);
    memcpy(out, entry->result, entry->size);
    list_remove(&entry->use);
    list_append(&cache->by_use, &entry->use);
    return true;
}

void cache_put(struct cache *cache, const struct digest *key, const void *result, size_t size)
{
    struct error ignored;

    if (cost_of(size) > cache->capacity / FEWEST_ENTRIES || table_find(&cache->table, key))
        return;
    shrink_to(cache, cache->capacity - cost_of(size));

    struct entry *entry = memory_new(1, sizeof *entry + size, &ignored);
    if (!entry)
        return;
    entry->keyed.key = *key;
    entry->size = size;
    memcpy(entry->result, result, size);
    table_put(&cache->table, &entry->keyed);
    list_append(&cache->by_use, &entry->use);
    cache->used += cost_of(size);
}
