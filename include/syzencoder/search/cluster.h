/*
 * Groups near-duplicates. Programs take turns, the shortest first. Each joins the nearest
 * representative of its kind (see syz/traits.h) if their cosine is at least the threshold, and else
 * becomes one. So every member is near its representative, and no chain of small steps joins two
 * programs that are far apart. Last, members leave their clusters until the representatives reach
 * every function and block that any program is known to.
 */
#pragma once

#include "syzencoder/kernels/backend.h"
#include "syzencoder/results/entry.h"
#include "syzencoder/search/matrix.h"

struct cluster_member {
    size_t representative; /* a program's index */
    size_t cluster;        /* for a representative, its cluster's place, from 1 */
    double similarity;
};

struct cluster {
    size_t representative;
    size_t size;
    double least_similarity;
};

/* Set the first three members, and zero the rest. */
struct clustering {
    struct backend *backend;
    double threshold;
    const atomic_bool *stop;

    struct entries programs; /* with their traits and any coverage */
    struct matrix vectors;

    /* The result. */
    struct cluster_member *members; /* [programs.count] */
    struct cluster *clusters;       /* the largest first */
    size_t cluster_count;
};

/* A vector_taker for the clustering that is `data`. */
bool clustering_add(void *data, struct entry *entry, const float *vector, size_t width,
                    struct error *err);

/* The result is exact: it is what comparing every program with every representative would give. */
bool clustering_finish(struct clustering *clustering, struct error *err);

void clustering_release(struct clustering *clustering);
