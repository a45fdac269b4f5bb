/*
 * Learns a byte-level BPE tokenizer. The same texts and settings give the same bytes, and the
 * merges that Hugging Face's BpeTrainer finds in the shortened texts.
 *
 * Use it in this order: add each text, restore if there is a checkpoint, start, merge until
 * finished, write. After a failure, except to restore, only free.
 */
#pragma once

#include "syzencoder/base/buffer.h"

enum {
    TRAINER_SMALLEST_VOCABULARY = 276, /* the special tokens and the bytes */
    TRAINER_LARGEST_VOCABULARY = 1 << 18,
};

/* How text is cut into words, which no token crosses. */
enum trainer_split {
    TRAINER_SPLIT_CALLS,  /* around results, call names, addresses and pieces of blobs */
    TRAINER_SPLIT_DIGITS, /* around each digit, then by GPT-2's pattern */
};

/* Indexed by split, and ends with NULL. */
extern const char *const trainer_split_names[];

struct trainer_settings {
    size_t vocabulary;    /* all tokens, the special ones included */
    size_t min_frequency; /* a rarer pair is not merged; at least 1 */
    enum trainer_split split;
};

struct trainer;

struct trainer *trainer_new(const struct trainer_settings *settings, struct error *err);
void trainer_free(struct trainer *trainer);

/* Shortens the runs in `text` and counts its words. */
bool trainer_add(struct trainer *trainer, const char *text, size_t size, struct error *err);

/* Takes the merges of a checkpoint. One from other texts or settings is ERROR_INVALID. */
bool trainer_restore(struct trainer *trainer, const char *checkpoint, size_t size,
                     struct error *err);

bool trainer_start(struct trainer *trainer, struct error *err);

/* Whether the vocabulary is full, or no pair is frequent enough. */
bool trainer_is_finished(const struct trainer *trainer);

/* Makes one token of the most frequent pair. */
bool trainer_merge(struct trainer *trainer, struct error *err);

/* How many tokens there are so far. */
size_t trainer_size(const struct trainer *trainer);

/* Appends a checkpoint. Any time after the start will do. */
bool trainer_save(const struct trainer *trainer, struct buffer *out, struct error *err);

/* Appends the tokenizer.json. */
bool trainer_write(const struct trainer *trainer, struct buffer *out, struct error *err);
