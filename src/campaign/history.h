/*
 * What came of the calls that had each key. The table has a fixed size, so a new key takes the
 * place of the one that ran least among a few.
 */
#pragma once

#include "syzencoder/base/macros.h"

#include <stdbool.h>
#include <stdint.h>

enum { HISTORY_BUCKETS = 1 << 18, HISTORY_WAYS = 4, HISTORY_LONG_MEMORY = 128 };

/* What a call's errno says. A call is turned away before its arguments matter, as with EBADF. */
enum ending { ENDING_SUCCEEDED, ENDING_TURNED_AWAY, ENDINGS };

/* A logit of 1, in a weight. */
#define PAST_WEIGHT_UNIT 4096.F

/* Counts stop at their type's largest value. In a share, that value stands for all recent runs. */
struct past {
    uint16_t check;
    uint16_t runs;
    uint16_t barren;          /* runs since the last find */
    uint16_t finding;         /* a share */
    int16_t weights[ENDINGS]; /* of a logistic regression for each */
    uint8_t succeeding;       /* a share */
    uint8_t blocking;         /* a share */
    uint8_t admitted;         /* runs that were not turned away */
    uint8_t haul;             /* the size of its finds, in which the newest counts for half */
};

struct history {
    _Alignas(64) struct past buckets[HISTORY_BUCKETS][HISTORY_WAYS];
};

struct lesson {
    uint8_t found;
    bool blocked;
    bool endings[ENDINGS];
    float steps[ENDINGS]; /* for the weights of a key that runs for the first time */
};

/* GCC drops the calls of a function that only prefetches, unless it has inlined them first. */
INLINE void history_prefetch(const struct history *history, uint64_t key)
{
    __builtin_prefetch(history->buckets[key % HISTORY_BUCKETS]);
}

/* All zero for a key that it does not have. */
static inline const struct past *history_recall(const struct history *history, uint64_t key)
{
    static const struct past none;
    const struct past *bucket = history->buckets[key % HISTORY_BUCKETS], *found = &none;

    for (int i = 0; i < HISTORY_WAYS; i++)
        found = bucket[i].check == key >> 48 ? &bucket[i] : found;
    return found;
}

/* Returns whether the key is new. */
bool history_note(struct history *history, uint64_t key, const struct lesson *lesson);
