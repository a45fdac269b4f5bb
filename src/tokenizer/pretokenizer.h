/* Cuts text into words, the runs that BPE merges within. Read-only once made. */
#pragma once

#include "pattern.h"

#include "syzencoder/base/buffer.h"

#include <jansson.h>

struct pretokenizer;

/* One thread's use of a pre-tokenizer. Set the first four fields and zero the rest. */
struct word_splitter {
    const struct pretokenizer *pretokenizer;
    bool (*take_word)(void *context, struct segment word); /* false stops the splitting */
    void *context;
    struct error *err;

    struct matcher matcher;
    struct buffer prefixed;   /* a segment with a space put before it */
    struct buffer spelled;    /* a segment in the byte alphabet */
    struct segment unspelled; /* what remains of that segment, as it was */
    size_t spelled_read;      /* how much of `spelled` no longer remains */
};

/* `json` is the "pre_tokenizer" of a tokenizer.json. */
struct pretokenizer *pretokenizer_new(json_t *json, struct error *err);
void pretokenizer_free(struct pretokenizer *pretokenizer);

bool pretokenizer_adds_prefix_space(const struct pretokenizer *pretokenizer);

/*
 * Hands each complete word of `text` to take_word(), in order, as plain bytes. No word is empty.
 * What would be one U+FFFD is a word of its own. Returns false on failure or when told to stop.
 */
bool word_splitter_run(struct word_splitter *splitter, struct segment text);

void word_splitter_release(struct word_splitter *splitter);
