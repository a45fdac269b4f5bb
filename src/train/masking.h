/* BERT's masking: 15% of the tokens, of which 80% are hidden, 10% changed and 10% left. */
#pragma once

#include "selection.h"

#include "syzencoder/encoder/mlm_head.h"

bool find_mask_token(uint32_t *id, const struct tokenizer *tokenizer, struct error *err);

/* A zeroed struct is empty. */
struct masker {
    uint32_t mask;
    size_t vocabulary;
    bool *special;                  /* [vocabulary]: these are never chosen */
    struct masked_positions blanks; /* of the last batch */
};

bool masker_init(struct masker *masker, const struct tokenizer *tokenizer, size_t rows,
                 struct error *err);
void masker_release(struct masker *masker);

/* How many tokens of these will be chosen, whatever the seed. */
size_t masker_count(const struct masker *masker, struct selection examples);

/* selection_fill(), and then masks the batch and sets the blanks. */
void masker_fill(struct masker *masker, struct selection *rest, struct batch *batch, uint64_t seed);
