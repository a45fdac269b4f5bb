/* Attribution scores summed by system call's name, and turned into mutation weights. */
#pragma once

#include "syzencoder/base/hash.h"
#include "syzencoder/service/query.h"

struct ranking_row {
    const char *name; /* set by ranking_finish() */
    double weight;
};

/* A zeroed struct is empty. */
struct ranking {
    struct ranking_row *rows; /* [count] */
    size_t count, capacity;
    struct strings names;
    double least_share; /* of the largest weight; lighter rows are dropped at the finish */
    size_t unreliable;  /* programs that were left out, as their scores may be noise */
};

/* Adds the calls of a finished QUERY_ATTRIBUTE's reliable results. */
bool ranking_add(struct ranking *ranking, const struct query *query, struct error *err);

/* After the last addition: keeps the positive sums, scaled to unit length, the largest first. */
void ranking_finish(struct ranking *ranking);

void ranking_release(struct ranking *ranking);
