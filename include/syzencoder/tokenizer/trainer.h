/*
 * Learns a byte-level BPE tokenizer. The same texts and settings give the same bytes, and the
 * merges that Hugging Face's BpeTrainer finds in the shortened texts.
 *
 * Use it in this order: add each text, restore if there is a checkpoint, start, merge until
 * finished, write. After a failure, except to restore, only free.
 */
#pragma once

#include "syzencoder/base/buffer.h"

/* In a tokenizer.json, under "model": there, unlike at the top, `tokenizers` allows other keys. */
#define BPE_FORM_KEY "syzencoder_form"

enum {
    BPE_SMALLEST_VOCABULARY = 276, /* the special tokens and the bytes */
    BPE_LARGEST_VOCABULARY = 1 << 18,
};

/* How text is cut into words, which no token crosses. */
enum bpe_split {
    BPE_SPLIT_CALLS,     /* around results, call names, addresses and pieces of blobs */
    BPE_SPLIT_DIGITS,    /* around each digit, then by GPT-2's pattern */
    BPE_SPLIT_ARGUMENTS, /* around each value with its punctuation, and a name's $ part */
};

/* Indexed by split, and ends with NULL. */
extern const char *const bpe_split_names[];

struct bpe_trainer_settings {
    size_t vocabulary;    /* all tokens, the special ones included */
    size_t min_frequency; /* a rarer pair is not merged; at least 1 */
    enum bpe_split split;
    const char *form; /* of the texts, for the record; NULL for programs as they are printed */
};

struct bpe_trainer;

struct bpe_trainer *bpe_trainer_new(const struct bpe_trainer_settings *settings, struct error *err);
void bpe_trainer_free(struct bpe_trainer *trainer);

/* Shortens the runs in `text` and counts its words. */
bool bpe_trainer_add(struct bpe_trainer *trainer, const char *text, size_t size, struct error *err);

/* Takes the merges of a checkpoint. One from other settings is ERROR_INVALID. So is one from other
 * texts, which is blamed on "inputs". */
bool bpe_trainer_restore(struct bpe_trainer *trainer, const char *checkpoint, size_t size,
                         struct error *err);

bool bpe_trainer_start(struct bpe_trainer *trainer, struct error *err);

/* Whether the vocabulary is full, or no pair is frequent enough. */
bool bpe_trainer_is_finished(const struct bpe_trainer *trainer);

/* Makes one token of the most frequent pair. */
bool bpe_trainer_merge(struct bpe_trainer *trainer, struct error *err);

/* How many tokens there are so far. */
size_t bpe_trainer_size(const struct bpe_trainer *trainer);

/* Appends a checkpoint. Any time after the start will do. */
bool bpe_trainer_save(const struct bpe_trainer *trainer, struct buffer *out, struct error *err);

/* Appends the tokenizer.json. */
bool bpe_trainer_write(const struct bpe_trainer *trainer, struct buffer *out, struct error *err);
