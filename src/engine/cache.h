/* Results by digest, within a bound in bytes. The least recently used go first. It has no lock. */
#pragma once

#include "table.h"

#include "syzencoder/base/list.h"

struct cache {
    struct table table;
    struct list by_use; /* the oldest first */
    size_t capacity;
    size_t used;
};

bool cache_init(struct cache *cache, size_t capacity, struct error *err);
void cache_release(struct cache *cache);

/* Copies the result to `out` if it is there. */
bool cache_get(struct cache *cache, const struct digest *key, void *out);

/* May keep nothing: when memory is short, or the result would push out too many others. */
void cache_put(struct cache *cache, const struct digest *key, const void *result, size_t size);
