/* Chooses few sets that between them hold every id of many. */
#pragma once

#include "syzencoder/formats/coverage.h"

/*
 * Adds to `chosen`, which has a flag for each set, until the chosen sets hold every id. It always
 * takes a set with the most ids that are still missing.
 */
bool cover_complete(const struct function_set *sets, bool *chosen, size_t count, struct error *err);

struct cover_step {
    size_t set;
    size_t gain; /* the ids that no set before it holds */
};

/*
 * Chooses sets that hold every id, of which none could be spared. Fills `steps`, [count], with
 * them, the greatest gain first.
 */
bool cover_fewest(const struct function_set *sets, size_t count, struct cover_step *steps,
                  size_t *step_count, struct error *err);
