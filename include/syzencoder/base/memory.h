/* Allocation with checked sizes. Release with free() unless noted. */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

/* `count` zeroed elements. A count of zero succeeds. */
void *memory_new(size_t count, size_t size, struct error *err);

/* The slow half of memory_grow(). */
void *memory_enlarge(void *array, size_t *capacity, size_t needed, size_t size, struct error *err);

/*
 * Returns `array` with room for at least `needed` elements, growing geometrically. New elements are
 * not zeroed. On failure `array` and `*capacity` are as they were.
 */
static inline void *memory_grow(void *array, size_t *capacity, size_t needed, size_t size,
                                struct error *err)
{
    return array && needed <= *capacity ? array
                                        : memory_enlarge(array, capacity, needed, size, err);
}

/* A copy of `size` bytes with a NUL after them. */
void *memory_copy(const void *bytes, size_t size, struct error *err);

char *memory_format(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/*
 * Zeroed, page-aligned memory for weights and activations. It comes straight from the kernel, on
 * huge pages where allowed, costs nothing until touched, and goes back the moment it is released.
 */
struct pages {
    void *start;
    size_t size;
};

bool pages_map(struct pages *pages, size_t count, size_t size, struct error *err);
void pages_unmap(struct pages *pages);
