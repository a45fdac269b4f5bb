#include "syzencoder/base/cache.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

bool table_init(struct table *table, size_t expected_nodes, struct error *err)
{
    table->bucket_count = expected_nodes + 1;
    table->buckets = memory_new(table->bucket_count, sizeof(struct table_node *), err);
    return table->buckets != NULL;
}

void table_release(struct table *table)
{
    free(table->buckets);
}

/* The link that points to the node with this key, or else the end of its chain. */
static struct table_node **table_link(const struct table *table, const struct digest *key)
{
    size_t hash;

    memcpy(&hash, key->bytes, sizeof hash);

    struct table_node **link = &table->buckets[hash % table->bucket_count];
    while (*link && memcmp(&(*link)->key, key, sizeof *key) != 0)
        link = &(*link)->next;
    return link;
}

struct table_node *table_find(const struct table *table, const struct digest *key)
{
    return *table_link(table, key);
}

void table_put(struct table *table, struct table_node *node)
{
    struct table_node **link = table_link(table, &node->key);

    node->next = *link ? (*link)->next : NULL;
    *link = node;
}

bool table_remove(struct table *table, struct table_node *node)
{
    struct table_node **link = table_link(table, &node->key);

    if (*link != node)
        return false;
    *link = node->next;
    return true;
}

enum { BYTES_PER_BUCKET = 256, MALLOC_OVERHEAD = 16, FEWEST_ENTRIES = 16 };

struct cache_entry {
    struct table_node keyed;
    struct list link;
    size_t size : 63;
    size_t was_used : 1; /* since it was last at the front */
    char result[];
};

static size_t cache_cost(size_t size)
{
    return sizeof(struct cache_entry) + size + MALLOC_OVERHEAD;
}

bool cache_init(struct cache *cache, size_t capacity, struct error *err)
{
    *cache = (struct cache){.capacity = capacity};
    list_init(&cache->entries);
    return table_init(&cache->table, capacity / BYTES_PER_BUCKET, err);
}

static void cache_evict_to(struct cache *cache, size_t bytes)
{
    if (cache->used <= bytes)
        return;
    list_for_each (node, &cache->entries) {
        struct cache_entry *entry = CONTAINER_OF(node, struct cache_entry, link);

        list_remove(&entry->link);
        if (entry->was_used && bytes > 0) {
            entry->was_used = false;
            list_append(&cache->entries, &entry->link);
        } else {
            table_remove(&cache->table, &entry->keyed);
            cache->used -= cache_cost(entry->size);
            free(entry);
        }
        if (cache->used <= bytes)
            break;
    }
}

void cache_release(struct cache *cache)
{
    cache_evict_to(cache, 0);
    table_release(&cache->table);
}

const void *cache_find(struct cache *cache, const struct digest *key, size_t *size)
{
    struct table_node *found = table_find(&cache->table, key);

    if (!found)
        return NULL;

    struct cache_entry *entry = CONTAINER_OF(found, struct cache_entry, keyed);
    entry->was_used = true;
    *size = entry->size;
    return entry->result;
}

bool cache_get(struct cache *cache, const struct digest *key, void *out)
{
    size_t size;
    const void *result = cache_find(cache, key, &size);

    if (result)
        memcpy(out, result, size);
    return result != NULL;
}

void cache_put(struct cache *cache, const struct digest *key, const void *result, size_t size)
{
    struct error ignored;

    if (cache_cost(size) > cache->capacity / FEWEST_ENTRIES || table_find(&cache->table, key))
        return;
    cache_evict_to(cache, cache->capacity - cache_cost(size));

    struct cache_entry *entry = memory_new(1, sizeof *entry + size, &ignored);
    if (!entry)
        return;
    entry->keyed.key = *key;
    entry->size = size;
    memcpy(entry->result, result, size);
    table_put(&cache->table, &entry->keyed);
    list_append(&cache->entries, &entry->link);
    cache->used += cache_cost(size);
}
