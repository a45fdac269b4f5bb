/* The words lie end to end, a cell for each byte and a vacant one after each word. */
#include "merger.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>

/* The id of a special token, which no word has. */
#define VACANT 0

/* Most pairs are rare, so memory_grow()'s own start would waste most of a list. */
#define FIRST_PLACES 6

/* A token is kept in the cell of its first byte, and its other cells are vacant. */
struct cell {
    uint32_t token : 24;
    uint32_t back : 8; /* how far it is to the token before; 0 at the start of a word */
    uint32_t weight;   /* how often the word occurs */
};

/* A pair's frequency only rises before it enters the heap, and only falls afterwards. */
struct pair_count {
    struct pair pair;
    uint64_t frequency;
    uint32_t *places; /* where it has occurred, in order; later merges make some stale */
    size_t place_count, place_capacity;
};

struct merger {
    struct lexicon *lexicon;
    struct cell *cells;
    uint64_t min_frequency;
    struct hash_index pairs;   /* all that have occurred */
    struct pair_count *counts; /* by a pair's number */
    size_t capacity;
    size_t ranked;    /* how many of the pairs the heap has seen */
    struct heap heap; /* those that are frequent enough, by an upper bound on their frequency */
};

/* No two pairs share a key, as each step can be undone. */
static uint64_t key_of(struct pair pair)
{
    uint64_t mixed = ((uint64_t)pair.left << 32 | pair.right) * 0x9e3779b97f4a7c15;

    return mixed ^ mixed >> 32;
}

/* NULL for a pair that has never occurred. */
static struct pair_count *count_of(const struct merger *merger, struct pair pair)
{
    uint32_t number = hash_index_find(&merger->pairs, key_of(pair));

    return number == HASH_ABSENT ? NULL : &merger->counts[number];
}

static struct pair_count *count_new(struct merger *merger, struct pair pair, struct error *err)
{
    struct pair_count *counts = memory_grow(merger->counts, &merger->capacity,
                                            merger->pairs.count + 1, sizeof *counts, err);
    uint32_t number;

    if (counts)
        merger->counts = counts;
    if (!counts || !hash_index_reserve(&merger->pairs, 1, err))
        return NULL;
    hash_index_add(&merger->pairs, key_of(pair), &number);
    counts[number] =
        (struct pair_count){pair, .places = memory_new(FIRST_PLACES, sizeof(uint32_t), err),
                            .place_capacity = FIRST_PLACES};
    return counts[number].places ? &counts[number] : NULL;
}

/* The most frequent pair goes first; of equals, the one with the lowest ids. Needs room. */
static void rank_pair(struct merger *merger, struct pair_count *counted)
{
    uint64_t ids = (uint64_t)counted->pair.left << 32 | counted->pair.right;

    if (counted->frequency >= merger->min_frequency) {
        heap_push(&merger->heap, (struct heap_entry){UINT64_MAX - counted->frequency, ids});
    } else {
        free(counted->places);
        counted->places = NULL;
    }
}

static struct pair_count *top_pair(const struct merger *merger)
{
    uint64_t ids = merger->heap.entries[0].minor;

    return count_of(merger, (struct pair){ids >> 32, (uint32_t)ids});
}

/* Ranks the new pairs. One whose frequency has fallen is ranked again when it comes to the top. */
static bool update_heap(struct merger *merger, struct error *err)
{
    for (; merger->ranked < merger->pairs.count; merger->ranked++) {
        if (!heap_reserve(&merger->heap, 1, err))
            return false;
        rank_pair(merger, &merger->counts[merger->ranked]);
    }
    while (merger->heap.count > 0) {
        struct pair_count *top = top_pair(merger);

        if (merger->heap.entries[0].major == UINT64_MAX - top->frequency)
            break;
        heap_pop(&merger->heap);
        rank_pair(merger, top);
    }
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

    struct pair_count *counted = count_of(merger, pair);
    if (!counted && !(counted = count_new(merger, pair, err)))
        return false;

    uint32_t *places = memory_grow(counted->places, &counted->place_capacity,
                                   counted->place_count + 1, sizeof *places, err);
    if (!places)
        return false;
    counted->places = places;
    places[counted->place_count++] = place;
    counted->frequency += merger->cells[place].weight;
    return true;
}

static void discount_pair(struct merger *merger, uint32_t place)
{
    struct pair_count *counted = count_of(merger, pair_at(merger, place));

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
    merger->min_frequency = min_frequency;
    merger->cells = memory_new(words->strings.text.size, sizeof *merger->cells, err);

    bool ok = merger->cells != NULL;
    for (size_t i = 0, size; ok && i < words->strings.index.count; i++) {
        const char *word = strings_get(&words->strings, i, &size);

        ok = bpe_encode(bpe, &encoded, word, size, err) &&
             lay_word(merger, word - words->strings.text.data, &encoded, words->counts[i], err);
    }
    bpe_word_release(&encoded);
    if (ok && update_heap(merger, err))
        return merger;
    merger_free(merger);
    return NULL;
}

bool merger_has_pair(const struct merger *merger)
{
    return merger->heap.count > 0;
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
    struct pair_count *top = top_pair(merger), best = *top; /* merging may move the counts */
    uint32_t merged = lexicon_count(merger->lexicon);

    top->places = NULL;
    heap_pop(&merger->heap);

    bool ok = lexicon_merge(merger->lexicon, best.pair, err);
    /* The places ascend, so "aaa" becomes "aa a", as it does in encoding. */
    for (size_t i = 0; ok && i < best.place_count; i++) {
        struct pair present = pair_at(merger, best.places[i]);

        if (present.left == best.pair.left && present.right == best.pair.right)
            ok = merge_at(merger, best.places[i], merged, err);
    }
    free(best.places);
    return ok && update_heap(merger, err);
}

void merger_free(struct merger *merger)
{
    if (!merger)
        return;
    for (size_t i = 0; i < merger->pairs.count; i++)
        free(merger->counts[i].places);
    free(merger->counts);
    hash_index_release(&merger->pairs);
    free(merger->heap.entries);
    free(merger->cells);
    free(merger);
}
