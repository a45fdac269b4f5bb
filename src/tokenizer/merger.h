/* The training words as tokens. A merge costs time only where its pair occurs. */
#pragma once

#include "bpe.h"
#include "lexicon.h"
#include "words.h"

/* Set `lexicon` and `pairs.min_frequency`, and zero the rest. */
struct merger {
    struct lexicon *lexicon;
    struct pairs pairs;
    struct cell *cells;
};

/* Encodes the words with `bpe`, which has the lexicon's tokens, and counts their pairs. */
bool merger_start(struct merger *merger, const struct words *words, const struct bpe *bpe,
                  struct error *err);

/* Adds the best pair to the lexicon, and merges it in every word. */
bool merger_step(struct merger *merger, struct error *err);

void merger_release(struct merger *merger);
