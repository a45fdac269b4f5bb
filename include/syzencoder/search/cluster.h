/*
 * Groups near-duplicates. Programs take turns, the shortest first. Each joins the nearest
 * representative if their cosine is at least the threshold, and else becomes one. So a
 * representative is the shortest of its cluster, every member is near it, and no chain of small
 * steps joins two programs that are far apart.
 */
#pragma once

#include "syzencoder/kernels/backend.h"
#include "syzencoder/search/matrix.h"

#include <stdatomic.h>
#include <stdint.h>

struct cluster_member {
    uint64_t length; /* of equals, the earlier member goes first */
    uint64_t twins;  /* those with one value, other than 0, go where the first of them goes */

    /* The result. */
    size_t representative; /* a member's index */
    double similarity;
};

struct clustering {
    struct backend *backend;
    const struct matrix *vectors;
    struct cluster_member *members; /* one for each vector */
    double threshold;
    const atomic_bool *stop;
};

/* The result is exact: it is what comparing every program with every representative would give. */
bool cluster_assign(const struct clustering *clustering, struct error *err);
