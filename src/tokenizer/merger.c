/* The words lie end to end, a cell for each byte and a vacant one after each word. */
#include "merger.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>

/* The id of a special token, which no word has. */
#define VACANT 0

/* A token is kept in the cell of its first byte, and its other cells are vacant. */
struct cell {
    uint32_t token : 24;
    uint32_t back : 8; /* how far it is to the token before; 0 at the start of a word */
    uint32_t weight;   /* how often the word occurs */
};

/* Where a pair has occurred, in the order of adding. Later merges make some stale. */
struct places {
    uint32_t *list;
    size_t count;
    size_t capacity;
};

struct pair_count {
    struct pair pair;
    uint64_t frequency;
    struct places places;
};

struct heap_entry {
    uint64_t frequency; /* an upper bound on the pair's current frequency */
    struct pair pair;
};

/*
 * Adjacent pairs by frequency. A pair's count only rises before it enters the heap, and only falls
 * afterwards.
 */
struct pairs {
    uint64_t min_frequency;
    struct hash_index index;
    struct pair_count *counts; /* by a pair's number */
    size_t capacity;
    size_t ranked;           /* how many of the counts the heap has seen */
    struct heap_entry *heap; /* those that are frequent enough */
    size_t heap_count;
    size_t heap_capacity;
};

struct merger {
    struct lexicon *lexicon;
    struct pairs pairs;
    struct cell *cells;
};

/* No two pairs share a key, as each step can be undone. */
static uint64_t key_of(struct pair pair)
{
    uint64_t mixed = ((uint64_t)pair.left << 32 | pair.right) * 0x9e3779b97f4a7c15;

    return mixed ^ mixed >> 32;
}

/* NULL for a pair that was never added. */
static struct pair_count *count_of(const struct pairs *pairs, struct pair pair)
{
    uint32_t number = hash_index_find(&pairs->index, key_of(pair));

    return number == HASH_ABSENT ? NULL : &pairs->counts[number];
}

static struct pair_count *count_new(struct pairs *pairs, struct pair pair, struct error *err)
{
    struct pair_count *counts =
        memory_grow(pairs->counts, &pairs->capacity, pairs->index.count + 1, sizeof *counts, err);
    uint32_t number;

    if (counts)
        pairs->counts = counts;
    if (!counts || !hash_index_reserve(&pairs->index, 1, err))
        return NULL;
    hash_index_add(&pairs->index, key_of(pair), &number);
    counts[number] = (struct pair_count){.pair = pair};
    return &counts[number];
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

static void forget_places(struct pair_count *counted)
{
    free(counted->places.list);
    counted->places = (struct places){0};
}

/* The most frequent pair first; of equals, the one with the lowest ids. */
static bool goes_before(struct heap_entry a, struct heap_entry b)
{
    if (a.frequency != b.frequency)
        return a.frequency > b.frequency;
    return a.pair.left != b.pair.left ? a.pair.left < b.pair.left : a.pair.right < b.pair.right;
}

static bool heap_push(struct pairs *pairs, struct heap_entry rank, struct error *err)
{
    struct heap_entry *heap =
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

static void heap_replace_top(struct pairs *pairs, struct heap_entry rank)
{
    struct heap_entry *heap = pairs->heap;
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

static void heap_pop(struct pairs *pairs)
{
    heap_replace_top(pairs, pairs->heap[--pairs->heap_count]);
}

/* Subtracting leaves the heap alone, so an entry is corrected when it comes to the top. */
static void heap_correct_top(struct pairs *pairs)
{
    while (pairs->heap_count > 0) {
        struct pair_count *counted = count_of(pairs, pairs->heap[0].pair);

        if (counted->frequency == pairs->heap[0].frequency)
            return;
        if (counted->frequency >= pairs->min_frequency) {
            heap_replace_top(pairs, (struct heap_entry){counted->frequency, counted->pair});
        } else {
            forget_places(counted);
            heap_pop(pairs);
        }
    }
}

/* Brings the heap up to date, after adding and subtracting. */
static bool pairs_rank(struct pairs *pairs, struct error *err)
{
    for (; pairs->ranked < pairs->index.count; pairs->ranked++) {
        struct pair_count *counted = &pairs->counts[pairs->ranked];

        if (counted->frequency < pairs->min_frequency)
            forget_places(counted);
        else if (!heap_push(pairs, (struct heap_entry){counted->frequency, counted->pair}, err))
            return false;
    }
    heap_correct_top(pairs);
    return true;
}

static uint32_t place_after(const struct merger *merger, uint32_t place)
{
    return place + merger->lexicon->sizes[merger->cells[place].token];
}

/* The token at `place` and the next, which is VACANT at the end of a word. */
static struct pair pair_at(const struct merger *merger, uint32_t place)
{
    return (struct pair){merger->cells[place].token,
                         merger->cells[place_after(merger, place)].token};
}

static bool count_pair(struct merger *merger, uint32_t place, struct error *err)
{
    struct pair pair = pair_at(merger, place);

    if (pair.right == VACANT || !lexicon_fits(merger->lexicon, pair))
        return true;

    struct pair_count *counted = count_of(&merger->pairs, pair);
    if (!counted && !(counted = count_new(&merger->pairs, pair, err)))
        return false;
    counted->frequency += merger->cells[place].weight;
    return add_place(&counted->places, place, err);
}

static void discount_pair(struct merger *merger, uint32_t place)
{
    struct pair_count *counted = count_of(&merger->pairs, pair_at(merger, place));

    if (counted)
        counted->frequency -= merger->cells[place].weight;
}

static bool lay_word(struct merger *merger, uint32_t start, const struct bpe_word *word,
                     uint32_t weight, struct error *err)
{
    for (size_t i = 0; i < word->count; i++) {
        uint32_t place = start + word->symbols[i].start;
        uint32_t back = i > 0 ? word->symbols[i].start - word->symbols[i - 1].start : 0;

        merger->cells[place] = (struct cell){word->symbols[i].id, back, weight};
        if (back > 0 && !count_pair(merger, place - back, err))
            return false;
    }
    return true;
}

struct merger *merger_new(struct lexicon *lexicon, const struct words *words, const struct bpe *bpe,
                          uint64_t min_frequency, struct error *err)
{
    struct merger *merger = memory_new(1, sizeof *merger, err);
    struct bpe_word encoded = {0};

    if (!merger)
        return NULL;
    merger->lexicon = lexicon;
    merger->pairs.min_frequency = min_frequency;
    merger->cells = memory_new(words->strings.text.size, sizeof *merger->cells, err);

    bool ok = merger->cells != NULL;
    for (size_t i = 0, size; ok && i < words->strings.index.count; i++) {
        const char *word = strings_get(&words->strings, i, &size);

        ok = bpe_encode(bpe, &encoded, word, size, err) &&
             lay_word(merger, word - words->strings.text.data, &encoded, words->counts[i], err);
    }
    bpe_word_release(&encoded);
    if (ok && pairs_rank(&merger->pairs, err))
        return merger;
    merger_free(merger);
    return NULL;
}

bool merger_has_pair(const struct merger *merger)
{
    return merger->pairs.heap_count > 0;
}

static bool merge_at(struct merger *merger, uint32_t place, uint32_t merged, struct error *err)
{
    struct cell *cells = merger->cells;
    uint32_t before = place - cells[place].back;
    uint32_t second = place_after(merger, place), after = place_after(merger, second);

    if (before != place)
        discount_pair(merger, before);
    discount_pair(merger, second);
    cells[place].token = merged;
    cells[second].token = VACANT;
    cells[after].back = after - place;
    return (before == place || count_pair(merger, before, err)) && count_pair(merger, place, err);
}

bool merger_step(struct merger *merger, struct error *err)
{
    struct pair best = merger->pairs.heap[0].pair;
    struct pair_count *counted = count_of(&merger->pairs, best);
    struct places places = counted->places; /* taken, as merging may move the counts */
    uint32_t merged = lexicon_count(merger->lexicon);

    counted->places = (struct places){0};
    heap_pop(&merger->pairs);

    bool ok = lexicon_merge(merger->lexicon, best, err);
    /* The places ascend, so "aaa" becomes "aa a", as it does in encoding. */
    for (size_t i = 0; ok && i < places.count; i++) {
        struct pair present = pair_at(merger, places.list[i]);

        if (present.left == best.left && present.right == best.right)
            ok = merge_at(merger, places.list[i], merged, err);
    }
    free(places.list);
    return ok && pairs_rank(&merger->pairs, err);
}

void merger_free(struct merger *merger)
{
    if (!merger)
        return;
    for (size_t i = 0; i < merger->pairs.index.count; i++)
        free(merger->pairs.counts[i].places.list);
    free(merger->pairs.counts);
    hash_index_release(&merger->pairs.index);
    free(merger->pairs.heap);
    free(merger->cells);
    free(merger);
}
