/*
 * The hash table. It numbers its keys from 0 in the order that they come, so a user keeps its
 * values in plain arrays beside it.
 */
#pragma once

#include "syzencoder/base/buffer.h"

#include <stdint.h>

#define HASH_ABSENT UINT32_MAX

/* Seeded anew in each process, so that a client cannot choose colliding keys. Never store it. */
uint64_t hash_bytes(const void *bytes, size_t size);

/* Keys that are well-mixed 64-bit numbers. A zeroed struct is empty. */
struct hash_index {
    uint64_t *hashes; /* [count] */
    size_t count, capacity;
    uint32_t *slots; /* [slot_count]: a key's number plus 1, or 0 */
    size_t slot_count;
};

/* Makes room for `more` keys, so that adding them cannot fail. */
bool hash_index_reserve(struct hash_index *index, size_t more, struct error *err);

/* Needs reserved room. Returns whether the key is new. */
bool hash_index_add(struct hash_index *index, uint64_t hash, uint32_t *number);

/* The first slot from `*at` on that is empty or has the hash. Leaves `*at` just past it. */
static inline uint32_t *hash_index_probe(const struct hash_index *index, uint64_t hash, size_t *at)
{
    for (;;) {
        uint32_t *slot = &index->slots[(*at)++ & (index->slot_count - 1)];

        if (*slot == 0 || index->hashes[*slot - 1] == hash)
            return slot;
    }
}

/* The key's number, or HASH_ABSENT. */
static inline uint32_t hash_index_find(const struct hash_index *index, uint64_t hash)
{
    return index->count > 0 ? *hash_index_probe(index, hash, &(size_t){hash}) - 1 : HASH_ABSENT;
}

void hash_index_release(struct hash_index *index);

/* Keys of any bytes, which are copied. A zeroed struct is empty. */
struct strings {
    struct hash_index index; /* its `count` is the number of keys */
    struct buffer text;      /* the keys, each followed by a NUL */
    size_t *ends;            /* [count]: just past each NUL */
    size_t capacity;
};

/* Finds the key or adds it. A new key's number is the count before the call. */
bool strings_add(struct strings *strings, const void *bytes, size_t size, uint32_t *number,
                 struct error *err);

/* The key's number, or HASH_ABSENT. */
uint32_t strings_find(const struct strings *strings, const void *bytes, size_t size);

/* The key lasts until the next addition. `size` may be NULL. */
const char *strings_get(const struct strings *strings, uint32_t number, size_t *size);

void strings_release(struct strings *strings);
