/* Attribution scores summed by system call's name, and turned into mutation weights. */
#pragma once

#include "syzencoder/service/query.h"

struct ranking_row;

/* A zeroed struct is empty. */
struct ranking {
    struct ranking_row **rows; /* [count] */
    size_t count;
    size_t capacity;
    void *by_name;      /* a tsearch(3) tree, which owns the rows */
    double least_share; /* of the largest weight; lighter rows are dropped at the finish */
    size_t unreliable;  /* programs that were left out, as their scores may be noise */
    bool with_makers;   /* set by the caller, for ranking_enabled_calls() */
};

struct ranking_row {
    double weight;
    struct ranking makers; /* of the resources that it used, and of theirs */
    char name[];
};

/* Adds the calls of a finished QUERY_ATTRIBUTE's reliable results. */
bool ranking_add(struct ranking *ranking, const struct query *query, struct error *err);

/* After the last addition: keeps the positive sums, scaled to unit length, the largest first. */
void ranking_finish(struct ranking *ranking);

/* Fills an empty `out` with the rows of a finished ranking, and then their makers, each once. */
bool ranking_enabled_calls(struct ranking *out, const struct ranking *ranking, struct error *err);

void ranking_release(struct ranking *ranking);
