#include "syzencoder/base/hash.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <xxhash.h>

static uint64_t seed;

/* The kernel gives every process some random bytes. They guard the stack too, so they are mixed. */
__attribute__((constructor)) static void choose_seed(void)
{
    seed = XXH3_64bits((const void *)getauxval(AT_RANDOM), 16); /* NOLINT(*-no-int-to-ptr) */
}

uint64_t hash_bytes(const void *bytes, size_t size)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}

/* Gives the hash the next number, even if another key has the same hash. */
static uint32_t append(struct hash_index *index, uint64_t hash)
{
    size_t at = hash;
    uint32_t *slot = hash_index_probe(index, hash, &at);

    while (*slot != 0)
        slot = hash_index_probe(index, hash, &at);
    index->hashes[index->count] = hash;
    *slot = (uint32_t)++index->count;
    return *slot - 1;
}

bool hash_index_reserve(struct hash_index *index, size_t more, struct error *err)
{
    size_t count = index->count, needed = count + more;
    size_t slot_count = max_size(index->slot_count, 64);

    if (needed >= HASH_ABSENT)
        return error_set(err, ERROR_TOO_LARGE, "there are over four billion distinct items");

    uint64_t *hashes = memory_grow(index->hashes, &index->capacity, needed, sizeof *hashes, err);
    if (!hashes)
        return false;
    index->hashes = hashes;
    while (slot_count < 2 * needed)
        slot_count *= 2;
    if (slot_count == index->slot_count)
        return true;

    uint32_t *slots = memory_new(slot_count, sizeof *slots, err);
    if (!slots)
        return false;
    free(index->slots);
    index->slots = slots;
    index->slot_count = slot_count;
    for (index->count = 0; index->count < count;)
        append(index, hashes[index->count]);
    return true;
}

bool hash_index_add(struct hash_index *index, uint64_t hash, uint32_t *number)
{
    bool is_new = (*number = hash_index_find(index, hash)) == HASH_ABSENT;

    if (is_new)
        *number = append(index, hash);
    return is_new;
}

void hash_index_release(struct hash_index *index)
{
    free(index->hashes);
    free(index->slots);
    *index = (struct hash_index){0};
}

const char *strings_get(const struct strings *strings, uint32_t number, size_t *size)
{
    size_t start = number > 0 ? strings->ends[number - 1] : 0;

    if (size)
        *size = strings->ends[number] - 1 - start;
    return strings->text.data + start;
}

static uint32_t find_string(const struct strings *strings, const void *bytes, size_t size,
                            uint64_t hash)
{
    size_t at = hash, found_size;
    uint32_t slot;

    while (strings->index.count > 0 &&
           (slot = *hash_index_probe(&strings->index, hash, &at)) != 0) {
        const char *found = strings_get(strings, slot - 1, &found_size);

        if (found_size == size && memcmp(found, bytes, size) == 0)
            return slot - 1;
    }
    return HASH_ABSENT;
}

uint32_t strings_find(const struct strings *strings, const void *bytes, size_t size)
{
    return find_string(strings, bytes, size, hash_bytes(bytes, size));
}

bool strings_add(struct strings *strings, const void *bytes, size_t size, uint32_t *number,
                 struct error *err)
{
    uint64_t hash = hash_bytes(bytes, size);

    *number = find_string(strings, bytes, size, hash);
    if (*number != HASH_ABSENT)
        return true;

    size_t count = strings->index.count;
    size_t *ends = memory_grow(strings->ends, &strings->capacity, count + 1, sizeof *ends, err);
    if (!ends)
        return false;
    strings->ends = ends;
    if (!hash_index_reserve(&strings->index, 1, err))
        return false;
    buffer_append(&strings->text, bytes, size);
    buffer_append(&strings->text, "", 1);
    if (!buffer_check(&strings->text, err))
        return false;
    ends[count] = strings->text.size;
    *number = append(&strings->index, hash);
    return true;
}

void strings_release(struct strings *strings)
{
    hash_index_release(&strings->index);
    buffer_release(&strings->text);
    free(strings->ends);
    *strings = (struct strings){0};
}
