/* The training words as tokens. A merge costs time only where its pair occurs. */
#pragma once

#include "bpe.h"
#include "lexicon.h"

/* The distinct words of the training text, in the order that they first came. */
struct words {
    struct strings strings; /* its text stays below 4 GiB */
    uint32_t *counts;       /* each stays at UINT32_MAX once there */
    size_t capacity;
};

struct merger;

/* Encodes the words with `bpe`, which has the lexicon's tokens, and counts their pairs. */
struct merger *merger_new(struct lexicon *lexicon, const struct words *words, const struct bpe *bpe,
                          uint64_t min_frequency, struct error *err);
void merger_free(struct merger *merger);

/* Whether any pair is still frequent enough. */
bool merger_has_pair(const struct merger *merger);

/* Adds the most frequent pair to the lexicon, and merges it in every word. */
bool merger_step(struct merger *merger, struct error *err);
