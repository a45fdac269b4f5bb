/* A word is a linked list of symbols. A heap holds the pairs of neighbours that could merge. */
#include "bpe.h"

#include "fields.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define NO_SYMBOL UINT32_MAX

/* Tokens `left` and `right` become `merged`. Lower ranks go first. */
struct merge {
    uint32_t left;
    uint32_t right;
    uint32_t merged;
    uint32_t rank; /* from 1; 0 marks an empty slot */
};

enum { RECENT_WORDS = 16384, RECENT_BYTES = 29, RECENT_TOKENS = 8 }; /* 64 bytes for each */

/* Most words repeat, so their tokens are kept. A thread that finds one busy merges by itself. */
struct recent_word {
    atomic_bool busy;
    uint8_t size, count;
    char bytes[RECENT_BYTES];
    struct {
        uint32_t id : 24;
        uint32_t end : 8;
    } tokens[RECENT_TOKENS];
};

/* The slot that holds the pair's merge, or else the empty one where it belongs. */
static struct merge *find_merge(const struct bpe *bpe, uint32_t left, uint32_t right)
{
    uint64_t pair = (uint64_t)left << 32 | right;

    for (size_t i = pair * 0x9e3779b97f4a7c15 >> 36;; i++) {
        struct merge *merge = &bpe->merges[i & bpe->merge_mask];

        if (merge->rank == 0 || (merge->left == left && merge->right == right))
            return merge;
    }
}

/* Candidates go by rank, then from the left. Each carries its token, and where its pair ends. */
static void push_candidate(const struct bpe *bpe, struct bpe_word *word, uint32_t index)
{
    if (index == NO_SYMBOL || word->symbols[index].next == NO_SYMBOL)
        return;

    const struct symbol *left = &word->symbols[index], *right = &word->symbols[left->next];
    const struct merge *merge = find_merge(bpe, left->id, right->id);
    if (merge->rank > 0)
        heap_push(&word->candidates,
                  (struct heap_entry){(uint64_t)merge->rank << 32 | index,
                                      (uint64_t)merge->merged << 32 | right->end});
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
        push_candidate(bpe, word, i);
    while (word->candidates.count > 0) {
        struct heap_entry best = heap_pop(&word->candidates);
        uint32_t index = (uint32_t)best.major, next = word->symbols[index].next;

        /* A candidate goes stale when either of its symbols merges elsewhere first. */
        if (next == NO_SYMBOL || word->symbols[next].end != (uint32_t)best.minor)
            continue;
        absorb_next(word, index, best.minor >> 32);
        push_candidate(bpe, word, word->symbols[index].previous);
        push_candidate(bpe, word, index);
    }
    word->count = 0;
    for (uint32_t i = 0; i != NO_SYMBOL; i = word->symbols[i].next)
        word->symbols[word->count++] = word->symbols[i];
}

static void append_symbol(struct bpe_word *word, uint32_t id, uint32_t start, uint32_t end)
{
    uint32_t index = word->count++;

    word->symbols[index] =
        (struct symbol){id, start, end, index > 0 ? index - 1 : NO_SYMBOL, NO_SYMBOL};
    if (index > 0)
        word->symbols[index - 1].next = index;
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

/* Sets `*id` to the model's token for the whole word, or to NO_TOKEN. */
static bool find_word(const struct bpe *bpe, struct bpe_word *word, const char *bytes, size_t size,
                      uint32_t *id, struct error *err)
{
    buffer_truncate(&word->spelling, 0);
    alphabet_spell(&word->spelling, bytes, size);
    if (!buffer_check(&word->spelling, err))
        return false;
    *id = vocabulary_find(bpe->vocabulary, word->spelling.data, word->spelling.size);
    if (*id != NO_TOKEN && !bpe->vocabulary->pieces[*id].in_model)
        *id = NO_TOKEN;
    return true;
}

static bool word_reserve(struct bpe_word *word, size_t size, struct error *err)
{
    if (size > INT32_MAX)
        return error_set(err, ERROR_TOO_LARGE, "a word of %zu bytes is too long", size);

    struct symbol *symbols =
        memory_grow(word->symbols, &word->capacity, size, sizeof *symbols, err);
    if (!symbols)
        return false;
    word->symbols = symbols;
    /* One candidate for each pair at first. Each merge takes one and adds at most two. */
    return heap_reserve(&word->candidates, 2 * size, err);
}

static bool recall_word(struct recent_word *recent, struct bpe_word *word, const char *bytes,
                        size_t size)
{
    if (atomic_exchange(&recent->busy, true))
        return false;

    bool same = recent->size == size && memcmp(recent->bytes, bytes, size) == 0;
    for (uint32_t i = 0, start = 0; same && i < recent->count; start = recent->tokens[i++].end)
        append_symbol(word, recent->tokens[i].id, start, recent->tokens[i].end);
    atomic_store_explicit(&recent->busy, false, memory_order_release);
    return same;
}

static void remember_word(struct recent_word *recent, const struct bpe_word *word,
                          const char *bytes, size_t size)
{
    if (size > RECENT_BYTES || word->count > RECENT_TOKENS || word->dropped > 0 ||
        atomic_exchange(&recent->busy, true))
        return;
    recent->size = size;
    recent->count = word->count;
    memcpy(recent->bytes, bytes, size);
    for (size_t i = 0; i < word->count; i++) {
        recent->tokens[i].id = word->symbols[i].id;
        recent->tokens[i].end = word->symbols[i].end;
    }
    atomic_store_explicit(&recent->busy, false, memory_order_release);
}

bool bpe_encode(const struct bpe *bpe, struct bpe_word *word, const char *bytes, size_t size,
                struct error *err)
{
    struct recent_word *recent = &bpe->recent[hash_bytes(bytes, size) % RECENT_WORDS];
    uint32_t id = NO_TOKEN;

    word->count = word->dropped = 0;
    if (!word_reserve(word, size, err))
        return false;
    if (recall_word(recent, word, bytes, size))
        return true;
    if (bpe->ignore_merges && !find_word(bpe, word, bytes, size, &id, err))
        return false;
    if (id != NO_TOKEN)
        append_symbol(word, id, 0, size);
    else
        append_bytes(bpe, word, (const unsigned char *)bytes, size);
    if (word->count > 1)
        merge_symbols(bpe, word);
    remember_word(recent, word, bytes, size);
    return true;
}

void bpe_word_release(struct bpe_word *word)
{
    free(word->symbols);
    free(word->candidates.entries);
    buffer_release(&word->spelling);
}

static bool check_supported(json_t *json, struct error *err)
{
    static const char *const unsupported[] = {"dropout", "continuing_subword_prefix",
                                              "end_of_word_suffix", "byte_fallback"};

    /* Old files name no type. */
    if (json_object_get(json, "type") && !fields_has_type(json, "BPE"))
        return fields_refuse_type(json, err);
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        if (!fields_is_unset(json_object_get(json, unsupported[i])))
            return error_set(err, ERROR_INVALID, "%s is not supported", unsupported[i]);
    }
    return true;
}

static bool parse_vocabulary(struct vocabulary *vocabulary, json_t *json, struct error *err)
{
    const char *spelling;
    json_t *id;

    if (json_object_size(json) == 0)
        return error_set(err, ERROR_INVALID, "vocab must map at least one token to its id");
    if (!hash_index_reserve(&vocabulary->spellings.index, json_object_size(json), err))
        return false;
    json_object_foreach (json, spelling, id) {
        struct piece *piece = vocabulary_add(
            vocabulary, spelling, json_is_integer(id) ? json_integer_value(id) : -1, err);

        if (!piece)
            return false;
        piece->in_model = true;
    }
    return true;
}

static bool find_token(const struct bpe *bpe, const char *spelling, size_t size, uint32_t *id,
                       struct error *err)
{
    *id = vocabulary_find(bpe->vocabulary, spelling, size);
    return *id != NO_TOKEN || error_set(err, ERROR_INVALID, "'%.*s' is not in the vocabulary",
                                        (int)min_size(size, 64), spelling);
}

/* `unknown` is the unk_token or NULL. It has to be in the vocabulary only if some byte needs it. */
static bool find_bytes(struct bpe *bpe, const char *unknown, struct buffer *scratch,
                       struct error *err)
{
    bpe->unknown_id = NO_TOKEN;
    for (size_t byte = 0; byte < COUNT_OF(bpe->byte_ids); byte++) {
        buffer_truncate(scratch, 0);
        alphabet_spell(scratch, &(char){(char)byte}, 1);
        if (!buffer_check(scratch, err))
            return false;
        bpe->byte_ids[byte] = vocabulary_find(bpe->vocabulary, scratch->data, scratch->size);
        if (unknown && bpe_drops(bpe, byte) &&
            !find_token(bpe, unknown, strlen(unknown), &bpe->unknown_id, err))
            return error_prefix(err, "unk_token");
    }
    return true;
}

/* Puts both tokens of "a b" or ["a", "b"] in `joined`, and the size of the first in `middle`. */
static bool join_pair(const json_t *json, struct buffer *joined, size_t *middle, struct error *err)
{
    const char *line = json_string_value(json);
    const char *space = line ? strchr(line, ' ') : NULL;
    const char *left = json_string_value(json_array_get(json, 0));
    const char *right = json_string_value(json_array_get(json, 1));

    if (space && !strchr(space + 1, ' ')) {
        left = line;
        right = space + 1;
        *middle = space - line;
    } else if (left && right && json_array_size(json) == 2) {
        *middle = strlen(left);
    } else {
        return error_set(err, ERROR_INVALID, "it is not two tokens");
    }
    buffer_truncate(joined, 0);
    buffer_append(joined, left, *middle);
    buffer_puts(joined, right);
    return buffer_check(joined, err);
}

static bool parse_merge(struct bpe *bpe, const json_t *json, uint32_t rank, struct buffer *joined,
                        struct error *err)
{
    struct merge merge = {.rank = rank};
    size_t middle = 0;

    if (!join_pair(json, joined, &middle, err) ||
        !find_token(bpe, joined->data, middle, &merge.left, err) ||
        !find_token(bpe, joined->data + middle, joined->size - middle, &merge.right, err) ||
        !find_token(bpe, joined->data, joined->size, &merge.merged, err))
        return false;
    /* A pair that is listed twice keeps its later rank, as in Hugging Face. */
    *find_merge(bpe, merge.left, merge.right) = merge;
    return true;
}

/* The first line of a merges.txt, which some converters keep. */
static bool is_version_line(const json_t *json)
{
    return json_is_string(json) && strncmp(json_string_value(json), "#version", 8) == 0;
}

static bool parse_merges(struct bpe *bpe, const json_t *json, struct buffer *scratch,
                         struct error *err)
{
    size_t slots = 2;

    if (!json_is_array(json))
        return error_set(err, ERROR_INVALID, "merges must be a list");
    while (slots < 2 * json_array_size(json))
        slots *= 2;
    bpe->merges = memory_new(slots, sizeof *bpe->merges, err);
    if (!bpe->merges)
        return false;
    bpe->merge_mask = slots - 1;
    for (size_t i = 0; i < json_array_size(json); i++) {
        const json_t *merge = json_array_get(json, i);

        if (!is_version_line(merge) && !parse_merge(bpe, merge, i + 1, scratch, err))
            return error_prefix(err, "merges[%zu]", i);
    }
    return true;
}

bool bpe_parse(struct bpe *bpe, struct vocabulary *vocabulary, json_t *json, struct error *err)
{
    const char *unknown = json_string_value(json_object_get(json, "unk_token"));
    struct buffer scratch = {0};

    bpe->vocabulary = vocabulary;
    bpe->fuse_unknown = json_is_true(json_object_get(json, "fuse_unk"));
    bpe->ignore_merges = json_is_true(json_object_get(json, "ignore_merges"));

    bool ok = check_supported(json, err) &&
              parse_vocabulary(vocabulary, json_object_get(json, "vocab"), err) &&
              find_bytes(bpe, unknown, &scratch, err) &&
              parse_merges(bpe, json_object_get(json, "merges"), &scratch, err) &&
              (bpe->recent = memory_new(RECENT_WORDS, sizeof *bpe->recent, err));
    buffer_release(&scratch);
    return ok;
}

void bpe_release(struct bpe *bpe)
{
    free(bpe->merges);
    free(bpe->recent);
}
