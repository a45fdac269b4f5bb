/* Attribution scores summed by system call's name, and turned into mutation weights. */
#pragma once

#include "syzencoder/service/query.h"

struct ranking_row {
    double weight;
    char name[];
};

/* A zeroed struct is empty. */
struct ranking {
    struct ranking_row **rows; /* [count] */
    size_t count;
    size_t capacity;
    void *by_name; /* a tsearch(3) tree, which owns the rows */
};

/* Adds the calls of a finished QUERY_ATTRIBUTE. */
bool ranking_add(struct ranking *ranking, const struct query *query, struct error *err);

/* After the last addition: keeps the positive sums, scaled to unit length, the largest first. */
void ranking_finish(struct ranking *ranking);

void ranking_release(struct ranking *ranking);
