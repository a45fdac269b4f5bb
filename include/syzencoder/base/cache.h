/*
 * A cache keyed by digests. It evicts the oldest entry, but one that was used goes round once more.
 * Its table, unlike base/hash.h's, can remove a key and never allocates. Neither has a lock.
 */
#pragma once

#include "syzencoder/base/digest.h"
#include "syzencoder/base/list.h"

struct table_node {
    struct digest key;
    struct table_node *next;
};

/* Intrusive and of a fixed size, so using it never allocates. */
struct table {
    struct table_node **buckets;
    size_t bucket_count;
};

bool table_init(struct table *table, size_t expected_nodes, struct error *err);
void table_release(struct table *table);
struct table_node *table_find(const struct table *table, const struct digest *key);

/* Replaces any node with the same key. */
void table_put(struct table *table, struct table_node *node);

/* Returns false, and does nothing, unless this very node is in the table. */
bool table_remove(struct table *table, struct table_node *node);

struct cache {
    struct table table;
    struct list entries;   /* the next to be evicted first */
    size_t capacity, used; /* in bytes */
};

bool cache_init(struct cache *cache, size_t capacity, struct error *err);
void cache_release(struct cache *cache);

/* The result, which lasts until the next cache_put(), or NULL. */
const void *cache_find(struct cache *cache, const struct digest *key, size_t *size);

/* Copies the result to `out` if it is there. */
bool cache_get(struct cache *cache, const struct digest *key, void *out);

/* May keep nothing: when memory is short, or the result would evict too many others. */
void cache_put(struct cache *cache, const struct digest *key, const void *result, size_t size);
