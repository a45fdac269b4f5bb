/* Programs as token ids, all in memory. */
#pragma once

#include "labels.h"

#include "syzencoder/train/train.h"

struct example {
    const uint32_t *ids;
    size_t count;
    size_t label;
    uint64_t hash; /* of the ids and the run's seed */
};

/* A zeroed struct is empty. */
struct dataset {
    struct example *examples;
    size_t count, capacity;
    uint32_t *ids; /* every example's, in order */
    size_t tokens, token_capacity;
    uint64_t hash; /* of all the examples and their labels */
};

/*
 * Fills an empty dataset, or stops at the first bad program. With `labels`, each needs a "label".
 * Release the dataset after a failure too.
 */
bool dataset_read(struct dataset *dataset, const struct run *run, const struct tokenizer *tokenizer,
                  size_t max_tokens, struct labels *labels, struct error *err);
void dataset_release(struct dataset *dataset);

/* The tokens to read of each program: what the run asks for, up to `most`, or else `usual`. */
bool choose_max_tokens(size_t *out, const struct run *run, size_t usual, size_t most,
                       struct error *err);
