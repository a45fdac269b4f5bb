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

    return pair.right == VACANT || !lexicon_fits(merger->lexicon, pair) ||
           pairs_add(&merger->pairs, pair, place, merger->cells[place].weight, err);
}

static void discount_pair(struct merger *merger, uint32_t place)
{
    pairs_subtract(&merger->pairs, pair_at(merger, place), merger->cells[place].weight);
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

bool merger_start(struct merger *merger, const struct words *words, const struct bpe *bpe,
                  struct error *err)
{
    struct bpe_word encoded = {0};

    merger->cells = memory_new(words->text.size + words->count, sizeof *merger->cells, err);

    bool ok = merger->cells != NULL;
    for (size_t i = 0; ok && i < words->count; i++) {
        const struct word *word = &words->list[i];

        ok = bpe_encode(bpe, &encoded, words->text.data + word->start, word->size, err) &&
             lay_word(merger, word->start + i, &encoded, word->count, err);
    }
    bpe_word_release(&encoded);
    return ok && pairs_rank(&merger->pairs, err);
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
    struct places places;
    struct pair best = pairs_take_best(&merger->pairs, &places);
    uint32_t merged = lexicon_count(merger->lexicon);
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

void merger_release(struct merger *merger)
{
    pairs_release(&merger->pairs);
    free(merger->cells);
    merger->cells = NULL;
}
