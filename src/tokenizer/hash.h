/* What the open-addressed tables of tokens, merges, words and pairs share. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The size of a hash table that holds `count` keys and stays at least half empty. */
static inline size_t slots_for(size_t count)
{
    size_t slots = 2;

    while (slots < 2 * count)
        slots *= 2;
    return slots;
}

/* FNV-1a. */
static inline size_t fnv_bytes(const char *bytes, size_t size)
{
    uint64_t value = 0xcbf29ce484222325;

    for (size_t i = 0; i < size; i++)
        value = (value ^ (unsigned char)bytes[i]) * 0x100000001b3;
    return value ^ value >> 32;
}
