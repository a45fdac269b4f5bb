/* A word is a linked list of symbols. A heap holds the pairs of neighbours that could merge. */
#include "bpe.h"

#include "alphabet.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>

#define NO_SYMBOL UINT32_MAX

struct candidate {
    uint32_t rank;
    uint32_t left; /* the index of the pair's first symbol */
    uint32_t merged;
};

struct merge *bpe_find_merge(const struct bpe *bpe, uint32_t left, uint32_t right)
{
    uint64_t pair = (uint64_t)left << 32 | right;

    for (size_t i = pair * 0x9e3779b97f4a7c15 >> 36;; i++) {
        struct merge *merge = &bpe->merges[i & bpe->merge_mask];

        if (merge->rank == 0 || (merge->left == left && merge->right == right))
            return merge;
    }
}

/* By rank, then from the left. */
static bool goes_before(struct candidate a, struct candidate b)
{
    return ((uint64_t)a.rank << 32 | a.left) < ((uint64_t)b.rank << 32 | b.left);
}

static void heap_push(struct bpe_word *word, struct candidate candidate)
{
    size_t hole = word->heap_count++;

    for (; hole > 0 && goes_before(candidate, word->heap[(hole - 1) / 2]); hole = (hole - 1) / 2)
        word->heap[hole] = word->heap[(hole - 1) / 2];
    word->heap[hole] = candidate;
}

static struct candidate heap_pop(struct bpe_word *word)
{
    struct candidate *heap = word->heap;
    struct candidate first = heap[0], last = heap[--word->heap_count];
    size_t hole = 0;

    for (size_t child = 1; child < word->heap_count; hole = child, child = 2 * child + 1) {
        if (child + 1 < word->heap_count && goes_before(heap[child + 1], heap[child]))
            child++;
        if (!goes_before(heap[child], last))
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = last;
    return first;
}

/* The merge of a symbol with the next, or NULL. */
static const struct merge *merge_at(const struct bpe *bpe, const struct bpe_word *word,
                                    uint32_t left)
{
    if (left == NO_SYMBOL || word->symbols[left].next == NO_SYMBOL)
        return NULL;

    const struct symbol *symbol = &word->symbols[left];
    const struct merge *merge = bpe_find_merge(bpe, symbol->id, word->symbols[symbol->next].id);
    return merge->rank ? merge : NULL;
}

static void propose(const struct bpe *bpe, struct bpe_word *word, uint32_t left)
{
    const struct merge *merge = merge_at(bpe, word, left);

    if (merge)
        heap_push(word, (struct candidate){merge->rank, left, merge->merged});
}

static void absorb_next(struct bpe_word *word, uint32_t index, uint32_t merged)
{
    struct symbol *left = &word->symbols[index], *right = &word->symbols[left->next];

    left->id = merged;
    left->end = right->end;
    left->next = right->next;
    if (right->next != NO_SYMBOL)
        word->symbols[right->next].previous = index;
    right->next = NO_SYMBOL;
}

static void merge_symbols(const struct bpe *bpe, struct bpe_word *word)
{
    for (uint32_t i = 0; i < word->count; i++)
        propose(bpe, word, i);
    while (word->heap_count > 0) {
        struct candidate best = heap_pop(word);
        const struct merge *merge = merge_at(bpe, word, best.left);

        /* A candidate goes stale when either of its symbols merges elsewhere first. */
        if (!merge || merge->merged != best.merged)
            continue;
        absorb_next(word, best.left, best.merged);
        propose(bpe, word, word->symbols[best.left].previous);
        propose(bpe, word, best.left);
    }
    word->count = 0;
    for (uint32_t i = 0; i != NO_SYMBOL; i = word->symbols[i].next)
        word->symbols[word->count++] = word->symbols[i];
}

static void append_symbol(struct bpe_word *word, uint32_t id, uint32_t start, uint32_t end)
{
    uint32_t index = word->count++;

    word->symbols[index] = (struct symbol){id, start, end, NO_SYMBOL, NO_SYMBOL};
    if (index > 0) {
        word->symbols[index].previous = index - 1;
        word->symbols[index - 1].next = index;
    }
}

/* A dropped byte leaves no mark, so its neighbours may merge across it. */
static void append_bytes(const struct bpe *bpe, struct bpe_word *word, const unsigned char *bytes,
                         size_t size)
{
    for (uint32_t i = 0; i < size; i++) {
        if (bpe->byte_ids[bytes[i]] != NO_TOKEN)
            append_symbol(word, bpe->byte_ids[bytes[i]], i, i + 1);
        else if (bpe_drops(bpe, bytes[i]))
            word->dropped++;
        else if (bpe->fuse_unknown && i > 0 && bpe->byte_ids[bytes[i - 1]] == NO_TOKEN)
            word->symbols[word->count - 1].end++;
        else
            append_symbol(word, bpe->unknown_id, i, i + 1);
    }
}

static bool append_if_known(const struct bpe *bpe, struct bpe_word *word, const char *bytes,
                            size_t size, struct error *err)
{
    buffer_truncate(&word->spelling, 0);
    alphabet_spell(&word->spelling, bytes, size);
    if (!buffer_check(&word->spelling, err))
        return false;

    uint32_t id = vocabulary_find(bpe->vocabulary, word->spelling.data, word->spelling.size);
    if (id != NO_TOKEN && bpe->vocabulary->pieces[id].in_model)
        append_symbol(word, id, 0, size);
    return true;
}

static bool reserve(struct bpe_word *word, size_t size, struct error *err)
{
    if (size > INT32_MAX)
        return error_set(err, ERROR_TOO_LARGE, "a word of %zu bytes is too long", size);

    struct symbol *symbols =
        memory_grow(word->symbols, &word->capacity, size, sizeof *symbols, err);
    if (!symbols)
        return false;
    word->symbols = symbols;

    /* One candidate for each pair at first. Each merge takes one and adds at most two. */
    struct candidate *heap =
        memory_grow(word->heap, &word->heap_capacity, 2 * size, sizeof *heap, err);
    if (!heap)
        return false;
    word->heap = heap;
    return true;
}

bool bpe_encode(const struct bpe *bpe, struct bpe_word *word, const char *bytes, size_t size,
                struct error *err)
{
    word->count = word->dropped = 0;
    if (!reserve(word, size, err))
        return false;
    if (bpe->ignore_merges && !append_if_known(bpe, word, bytes, size, err))
        return false;
    if (word->count == 0)
        append_bytes(bpe, word, (const unsigned char *)bytes, size);
    if (word->count > 1)
        merge_symbols(bpe, word);
    return true;
}

void bpe_word_release(struct bpe_word *word)
{
    free(word->symbols);
    free(word->heap);
    buffer_release(&word->spelling);
    *word = (struct bpe_word){0};
}
