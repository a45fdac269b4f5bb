#include "masking.h"

#include "syzencoder/base/random.h"

#include <stdlib.h>
#include <string.h>

enum { CHOSEN_PERCENT = 15 };

bool find_mask_token(uint32_t *id, const struct tokenizer *tokenizer, struct error *err)
{
    for (*id = 0; *id < tokenizer_size(tokenizer); ++*id) {
        const char *piece = tokenizer_piece(tokenizer, *id);

        if (piece && (strcmp(piece, "<mask>") == 0 || strcmp(piece, "[MASK]") == 0))
            return true;
    }
    return error_set(err, ERROR_INVALID, "the tokenizer has no <mask> token");
}

bool masker_init(struct masker *masker, const struct tokenizer *tokenizer, size_t rows,
                 struct error *err)
{
    masker->vocabulary = tokenizer_size(tokenizer);
    masker->special = memory_new(masker->vocabulary, sizeof *masker->special, err);
    masker->blanks.rows = memory_new(rows, sizeof *masker->blanks.rows, err);
    masker->blanks.ids = memory_new(rows, sizeof *masker->blanks.ids, err);
    if (!masker->special || !masker->blanks.rows || !masker->blanks.ids)
        return false;
    for (uint32_t id = 0; id < masker->vocabulary; id++)
        masker->special[id] = tokenizer_is_special(tokenizer, id);
    return find_mask_token(&masker->mask, tokenizer, err);
}

void masker_release(struct masker *masker)
{
    free(masker->special);
    free(masker->blanks.rows);
    free(masker->blanks.ids);
    *masker = (struct masker){0};
}

static size_t count_candidates(const struct masker *masker, const struct example *example)
{
    size_t count = 0;

    for (size_t i = 0; i < example->count; i++)
        count += !masker->special[example->ids[i]];
    return count;
}

/* Rounded, and at least one, as in BERT's own code: no program is wasted. */
static size_t count_chosen(size_t candidates)
{
    return min_size(max_size((candidates * CHOSEN_PERCENT + 50) / 100, 1), candidates);
}

size_t masker_count(const struct masker *masker, struct selection examples)
{
    size_t count = 0;

    for (size_t i = 0; i < examples.count; i++)
        count += count_chosen(count_candidates(masker, examples.examples[i]));
    return count;
}

static uint32_t disguise(const struct masker *masker, uint32_t id, struct random *random)
{
    size_t tenth = random_below(random, 10);

    if (tenth < 8)
        return masker->mask;
    return tenth == 8 ? (uint32_t)random_below(random, masker->vocabulary) : id;
}

static void mask_example(struct masker *masker, const struct example *example, struct batch *batch,
                         size_t first_row, uint64_t seed)
{
    struct random random = {random_branch(seed, example->hash)};
    struct masked_positions *blanks = &masker->blanks;
    size_t candidates = count_candidates(masker, example);

    for (size_t row = first_row, wanted = count_chosen(candidates); wanted > 0; row++) {
        uint32_t id = batch->ids[row];

        if (masker->special[id] || random_below(&random, candidates--) >= wanted)
            continue;
        wanted--;
        blanks->rows[blanks->count] = row;
        blanks->ids[blanks->count++] = id;
        batch->ids[row] = disguise(masker, id, &random);
    }
}

void masker_fill(struct masker *masker, struct selection *rest, struct batch *batch, uint64_t seed)
{
    struct selection taken = selection_fill(rest, batch);

    masker->blanks.count = 0;
    for (size_t i = 0; i < taken.count; i++)
        mask_example(masker, taken.examples[i], batch, batch->sequences[i].start, seed);
}
