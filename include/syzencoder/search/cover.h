/* Chooses few sets that between them hold every id of many. */
#pragma once

#include "syzencoder/formats/coverage.h"

/*
 * Adds to `chosen`, which has a flag for each set, until the chosen sets hold every id. It always
 * takes a set with the most ids that are still missing.
 */
bool cover_complete(const struct function_set *sets, bool *chosen, size_t count, struct error *err);
