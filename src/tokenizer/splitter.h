/*
 * Cuts text into added tokens, which are literal strings, and words, the runs that BPE merges
 * within. added.c finds the former, and pretokenizer.c cuts what lies between them.
 */
#pragma once

#include "pattern.h"
#include "vocabulary.h"

#include <jansson.h>

/* One thread's splitting. Set the fields up to `err`, and zero the rest. */
struct splitter {
    const struct added_tokens *added;
    const struct pretokenizer *pretokenizer;
    /* False from either stops the splitting. */
    bool (*take_word)(void *context, struct segment word, struct error *err);
    bool (*take_token)(void *context, uint32_t id, struct span offsets, struct error *err);
    void *context;
    struct error *err;

    pcre2_match_data *match_data;
    struct buffer prefixed;   /* a segment with a space put before it */
    struct buffer spelled;    /* a segment in the byte alphabet */
    struct segment unspelled; /* what remains of that segment, as it was */
    size_t spelled_read;      /* how much of `spelled` no longer remains */
};

/*
 * Hands over the added tokens and the complete words of `text` in order, less the blanks that
 * tokens strip. A word is plain bytes, and never empty. What would be one U+FFFD is a word of its
 * own. Returns false on failure or when told to stop.
 */
bool splitter_run(struct splitter *splitter, struct segment text);

/* The same for text that has no added token. */
bool splitter_cut_words(struct splitter *splitter, struct segment text);

void splitter_release(struct splitter *splitter);

/* `json`, a file's "added_tokens", must outlive them. Those that `vocabulary` lacks join it. */
struct added_tokens *added_tokens_new(json_t *json, struct vocabulary *vocabulary,
                                      struct error *err);
void added_tokens_free(struct added_tokens *tokens);

/* `json` is a file's "pre_tokenizer". */
struct pretokenizer *pretokenizer_new(json_t *json, struct error *err);
void pretokenizer_free(struct pretokenizer *pretokenizer);

bool pretokenizer_adds_prefix_space(const struct pretokenizer *pretokenizer);
