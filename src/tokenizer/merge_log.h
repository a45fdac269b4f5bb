/* The trainer's checkpoint: the merges so far, and what they were learnt from, in JSON. */
#pragma once

#include "lexicon.h"

#include "syzencoder/tokenizer/trainer.h"

struct merge_log_origin {
    struct trainer_settings settings;
    const char *inputs; /* a digest of the words and their counts */
};

bool merge_log_write(struct buffer *out, struct merge_log_origin origin,
                     const struct lexicon *lexicon, struct error *err);

/* Adds the merges to a lexicon that has none. Another origin is ERROR_INVALID. */
bool merge_log_read(struct lexicon *lexicon, struct merge_log_origin origin, const char *text,
                    size_t size, struct error *err);
