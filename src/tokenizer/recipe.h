/* The tokenizer.json of a trained tokenizer. */
#pragma once

#include "lexicon.h"

#include "syzencoder/tokenizer/trainer.h"

/* <mask> is no part of the lexicon: it takes the id after the last. */
#define RECIPE_EXTRA_TOKENS 1

bool recipe_write(struct buffer *out, const struct lexicon *lexicon, enum trainer_split split,
                  struct error *err);
