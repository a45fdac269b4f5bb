/*
 * The pairs of neighbouring tokens in the training text, by frequency. A pair gains occurrences
 * only until it is ranked, and from then on only loses them.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>
#include <stdint.h>

struct pair {
    uint32_t left;
    uint32_t right;
};

/* Where a pair has occurred, in the order of adding. It may have gone from some since. */
struct places {
    uint32_t *list;
    size_t count;
    size_t capacity;
};

/* Set `min_frequency` and zero the rest. */
struct pairs {
    uint64_t min_frequency;

    struct tally *tallies;
    size_t count;
    size_t capacity;
    size_t ranked;   /* how many of the tallies */
    uint32_t *slots; /* a hash table of their indexes, from 1 */
    size_t slot_count;
    struct rank *heap; /* those that are frequent enough */
    size_t heap_count;
    size_t heap_capacity;
};

bool pairs_add(struct pairs *pairs, struct pair pair, uint32_t place, uint32_t weight,
               struct error *err);

/* Does nothing to a pair that was never added. */
void pairs_subtract(struct pairs *pairs, struct pair pair, uint32_t weight);

/* Brings the order up to date, after adding and subtracting. */
bool pairs_rank(struct pairs *pairs, struct error *err);

static inline bool pairs_are_spent(const struct pairs *pairs)
{
    return pairs->heap_count == 0;
}

/* Takes out the most frequent pair; of equals, the one with the lowest ids. Free `places->list`. */
struct pair pairs_take_best(struct pairs *pairs, struct places *places);

void pairs_release(struct pairs *pairs);
