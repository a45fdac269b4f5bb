/* Subtracting leaves the heap alone: an entry is corrected when it comes to the top. */
#include "pairs.h"

#include "hash.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>

struct tally {
    struct pair pair;
    uint64_t frequency;
    struct places places;
};

struct rank {
    uint64_t frequency; /* at least the tally's */
    struct pair pair;
};

static uint64_t key_of(struct pair pair)
{
    return (uint64_t)pair.left << 32 | pair.right;
}

/* The slot that holds the pair, or else the empty one where it belongs. */
static uint32_t *find_slot(const struct pairs *pairs, struct pair pair)
{
    for (size_t i = key_of(pair) * 0x9e3779b97f4a7c15 >> 32;; i++) {
        uint32_t *slot = &pairs->slots[i & (pairs->slot_count - 1)];

        if (*slot == 0 || key_of(pairs->tallies[*slot - 1].pair) == key_of(pair))
            return slot;
    }
}

static struct tally *tally_of(const struct pairs *pairs, struct pair known)
{
    return &pairs->tallies[*find_slot(pairs, known) - 1];
}

static bool grow(struct pairs *pairs, struct error *err)
{
    if (pairs->count >= UINT32_MAX / 4)
        return error_set(err, ERROR_TOO_LARGE,
                         "there are too many distinct pairs: train on a sample of the programs");

    struct tally *tallies =
        memory_grow(pairs->tallies, &pairs->capacity, pairs->count + 1, sizeof *tallies, err);
    if (!tallies)
        return false;
    pairs->tallies = tallies;
    free(pairs->slots);
    pairs->slot_count = slots_for(pairs->capacity);
    pairs->slots = memory_new(pairs->slot_count, sizeof *pairs->slots, err);
    for (size_t i = 0; pairs->slots && i < pairs->count; i++)
        *find_slot(pairs, tallies[i].pair) = i + 1;
    return pairs->slots != NULL;
}

static bool add_place(struct places *places, uint32_t place, struct error *err)
{
    uint32_t *list =
        memory_grow(places->list, &places->capacity, places->count + 1, sizeof *list, err);

    if (!list)
        return false;
    places->list = list;
    list[places->count++] = place;
    return true;
}

static void forget_places(struct tally *tally)
{
    free(tally->places.list);
    tally->places = (struct places){0};
}

bool pairs_add(struct pairs *pairs, struct pair pair, uint32_t place, uint32_t weight,
               struct error *err)
{
    if (pairs->count == pairs->capacity && !grow(pairs, err))
        return false;

    uint32_t *slot = find_slot(pairs, pair);
    if (*slot == 0) {
        pairs->tallies[pairs->count++] = (struct tally){.pair = pair};
        *slot = pairs->count;
    }

    struct tally *tally = &pairs->tallies[*slot - 1];
    tally->frequency += weight;
    return add_place(&tally->places, place, err);
}

void pairs_subtract(struct pairs *pairs, struct pair pair, uint32_t weight)
{
    uint32_t slot = *find_slot(pairs, pair);

    if (slot != 0)
        pairs->tallies[slot - 1].frequency -= weight;
}

static bool goes_before(struct rank a, struct rank b)
{
    return a.frequency != b.frequency ? a.frequency > b.frequency : key_of(a.pair) < key_of(b.pair);
}

static bool push(struct pairs *pairs, struct rank rank, struct error *err)
{
    struct rank *heap =
        memory_grow(pairs->heap, &pairs->heap_capacity, pairs->heap_count + 1, sizeof *heap, err);

    if (!heap)
        return false;
    pairs->heap = heap;

    size_t hole = pairs->heap_count++;
    for (; hole > 0 && goes_before(rank, heap[(hole - 1) / 2]); hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = rank;
    return true;
}

static void replace_top(struct pairs *pairs, struct rank rank)
{
    struct rank *heap = pairs->heap;
    size_t hole = 0;

    for (size_t child = 1; child < pairs->heap_count; child = 2 * hole + 1) {
        child += child + 1 < pairs->heap_count && goes_before(heap[child + 1], heap[child]);
        if (!goes_before(heap[child], rank))
            break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = rank;
}

static void pop(struct pairs *pairs)
{
    replace_top(pairs, pairs->heap[--pairs->heap_count]);
}

static void correct_top(struct pairs *pairs)
{
    while (pairs->heap_count > 0) {
        struct tally *tally = tally_of(pairs, pairs->heap[0].pair);

        if (tally->frequency == pairs->heap[0].frequency)
            return;
        if (tally->frequency >= pairs->min_frequency) {
            replace_top(pairs, (struct rank){tally->frequency, tally->pair});
        } else {
            forget_places(tally);
            pop(pairs);
        }
    }
}

bool pairs_rank(struct pairs *pairs, struct error *err)
{
    for (; pairs->ranked < pairs->count; pairs->ranked++) {
        struct tally *tally = &pairs->tallies[pairs->ranked];

        if (tally->frequency < pairs->min_frequency)
            forget_places(tally);
        else if (!push(pairs, (struct rank){tally->frequency, tally->pair}, err))
            return false;
    }
    correct_top(pairs);
    return true;
}

struct pair pairs_take_best(struct pairs *pairs, struct places *places)
{
    struct tally *tally = tally_of(pairs, pairs->heap[0].pair);

    *places = tally->places;
    tally->places = (struct places){0};
    pop(pairs);
    return tally->pair;
}

void pairs_release(struct pairs *pairs)
{
    for (size_t i = 0; i < pairs->count; i++)
        forget_places(&pairs->tallies[i]);
    free(pairs->tallies);
    free(pairs->slots);
    free(pairs->heap);
    *pairs = (struct pairs){0};
}
