/*
 * For each query, the nearest by cosine among candidates that stream past. A matmul screens them a
 * batch at a time. Those that pass are scored in double precision, so neither the kernels nor the
 * threads change a result.
 */
#pragma once

#include "syzencoder/kernels/scan.h"
#include "syzencoder/results/entry.h"
#include "syzencoder/search/matrix.h"

struct neighbour {
    struct entry *entry;
    double similarity;
    size_t arrival; /* of equals, the one that came first ranks first */
};

/* A heap with the worst on top, until nearest_finish() puts the best first. */
struct neighbours {
    struct neighbour *list;
    size_t count, capacity;
};

/* Set the first four members, and zero the rest. */
struct nearest {
    struct backend *backend;
    size_t top;        /* how many to keep for each query */
    double threshold;  /* the least similarity that counts */
    bool exclude_self; /* see origin_is_same() */

    struct entries queries;
    struct neighbours *found; /* [queries.count], once there is a candidate or the end */

    /* Private. */
    struct matrix query_vectors, batch;
    struct scan_columns packed_batch;
    float *floors;       /* [queries.count] */
    struct entries held; /* every neighbour and some that no longer are; then the batch */
    size_t arrivals;     /* before the batch */
    size_t next_sweep;
    atomic_bool out_of_memory;
};

/* Each is a vector_taker for the search that is `data`. All queries come before any candidate. */
bool nearest_add_query(void *data, struct entry *entry, const float *vector, size_t width,
                       struct error *err);
bool nearest_offer(void *data, struct entry *entry, const float *vector, size_t width,
                   struct error *err);

/* Completes `found`, and leaves in `held` only the entries that it names. */
bool nearest_finish(struct nearest *nearest, struct error *err);

void nearest_release(struct nearest *nearest);
