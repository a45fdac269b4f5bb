/* Scores of system calls, summed by name and turned into mutation weights. */
#pragma once

#include "syzencoder/base/json.h"

/* A zeroed struct is empty. */
struct ranking {
    json_t *sums;
};

bool ranking_add(struct ranking *ranking, const char *name, size_t length, double score,
                 struct error *err);

/* A new array of {name, weight}, or NULL: the positive sums at unit length, the largest first. */
json_t *ranking_table(const struct ranking *ranking);

void ranking_release(struct ranking *ranking);
