/* The BPE model: from the bytes of one word to its tokens. */
#pragma once

#include "heap.h"
#include "vocabulary.h"

#include <jansson.h>

/* A zeroed struct is empty. */
struct bpe {
    const struct vocabulary *vocabulary;
    uint32_t byte_ids[256]; /* NO_TOKEN where the vocabulary lacks the byte */
    uint32_t unknown_id;    /* stands in for such a byte, unless it is NO_TOKEN too */
    bool fuse_unknown;
    bool ignore_merges; /* a word that is in the vocabulary is one token */
    /* A hash table with the merges in its slots: base/hash.h is slower here. */
    struct merge *merges;
    size_t merge_mask;
    struct recent_word *recent; /* by a hash of their bytes; all that encoding changes */
};

/* A token of a word, and the range of the word's bytes from its first to its last. */
struct symbol {
    uint32_t id;
    uint32_t start;
    uint32_t end;
    uint32_t previous; /* indexes of its neighbours, while merging */
    uint32_t next;
};

/* A word's tokens, and working memory that is kept from word to word. A zeroed struct is empty. */
struct bpe_word {
    struct symbol *symbols;
    size_t count;
    size_t capacity;
    size_t dropped; /* bytes that no symbol stands for */
    struct heap candidates;
    struct buffer spelling;
};

/* Reads the "model" of a tokenizer.json. Both start empty; release them after a failure too. */
bool bpe_parse(struct bpe *bpe, struct vocabulary *vocabulary, json_t *json, struct error *err);
void bpe_release(struct bpe *bpe);

/* Whether the byte has no token, and there is no unknown token either. */
static inline bool bpe_drops(const struct bpe *bpe, unsigned char byte)
{
    return bpe->byte_ids[byte] == NO_TOKEN && bpe->unknown_id == NO_TOKEN;
}

/* Replaces the symbols of `word`, in O(size log size) time. */
bool bpe_encode(const struct bpe *bpe, struct bpe_word *word, const char *bytes, size_t size,
                struct error *err);
void bpe_word_release(struct bpe_word *word);
