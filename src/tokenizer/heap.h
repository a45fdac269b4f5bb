/* A binary heap. The entry with the least `major`, and of those the least `minor`, is on top. */
#pragma once

#include "syzencoder/base/memory.h"

#include <stdint.h>

struct heap_entry {
    uint64_t major, minor;
};

/* A zeroed struct is empty. */
struct heap {
    struct heap_entry *entries;
    size_t count, capacity;
};

static inline bool heap_goes_before(struct heap_entry a, struct heap_entry b)
{
    return a.major != b.major ? a.major < b.major : a.minor < b.minor;
}

/* Makes room for `more` entries, so that pushing them cannot fail. */
static inline bool heap_reserve(struct heap *heap, size_t more, struct error *err)
{
    struct heap_entry *entries =
        memory_grow(heap->entries, &heap->capacity, heap->count + more, sizeof *entries, err);

    if (entries)
        heap->entries = entries;
    return entries != NULL;
}

static inline void heap_push(struct heap *heap, struct heap_entry entry)
{
    struct heap_entry *entries = heap->entries;
    size_t hole = heap->count++;

    for (; hole > 0 && heap_goes_before(entry, entries[(hole - 1) / 2]); hole = (hole - 1) / 2)
        entries[hole] = entries[(hole - 1) / 2];
    entries[hole] = entry;
}

static inline struct heap_entry heap_pop(struct heap *heap)
{
    struct heap_entry *entries = heap->entries;
    struct heap_entry top = entries[0], last = entries[--heap->count];
    size_t hole = 0;

    for (size_t child = 1; child < heap->count; hole = child, child = 2 * child + 1) {
        child += child + 1 < heap->count && heap_goes_before(entries[child + 1], entries[child]);
        if (!heap_goes_before(entries[child], last))
            break;
        entries[hole] = entries[child];
    }
    entries[hole] = last;
    return top;
}
