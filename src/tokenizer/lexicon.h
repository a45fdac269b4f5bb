/* The tokens learnt so far. Ids go to the special tokens, then the bytes, then each merge. */
#pragma once

#include "vocabulary.h"

#include "syzencoder/tokenizer/trainer.h"

enum {
    LEXICON_SPECIAL_COUNT = 19,
    LEXICON_FIRST_MERGED = LEXICON_SPECIAL_COUNT + 256,
    LEXICON_EXTRA_TOKENS = 1,   /* <mask>, which is written with the id after the last */
    LEXICON_LONGEST_TOKEN = 64, /* in bytes, each of which is spelled as one character */
};

struct pair {
    uint32_t left;
    uint32_t right;
};

/* A zeroed struct is empty. */
struct lexicon {
    struct strings spellings; /* numbered by id */
    size_t capacity;
    uint8_t *sizes;     /* by id: how many bytes a token stands for, unless it is special */
    struct pair *parts; /* by id: what a merged token is made of */
};

/* Adds the special tokens and the bytes, with room for `capacity` tokens in all. */
bool lexicon_init(struct lexicon *lexicon, size_t capacity, struct error *err);
void lexicon_release(struct lexicon *lexicon);

/* Gives the next id to the pair. One that training could not have chosen is ERROR_INVALID. */
bool lexicon_merge(struct lexicon *lexicon, struct pair pair, struct error *err);

/* Appends the tokenizer.json. */
bool lexicon_write(struct buffer *out, const struct lexicon *lexicon,
                   const struct bpe_trainer_settings *settings, struct error *err);

static inline size_t lexicon_count(const struct lexicon *lexicon)
{
    return lexicon->spellings.index.count;
}

static inline bool lexicon_is_full(const struct lexicon *lexicon)
{
    return lexicon_count(lexicon) == lexicon->capacity;
}

static inline bool lexicon_fits(const struct lexicon *lexicon, struct pair pair)
{
    return lexicon->sizes[pair.left] + lexicon->sizes[pair.right] <= LEXICON_LONGEST_TOKEN;
}

static inline const char *lexicon_spelling(const struct lexicon *lexicon, uint32_t id)
{
    return strings_get(&lexicon->spellings, id, NULL);
}
