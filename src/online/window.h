/*
 * The examples that a classifier's rounds learn from, in the order that they do. They stay in
 * memory, parsed and encoded, so a round works only on what is new.
 */
#pragma once

#include "internal.h"
#include "vectors.h"

#include "syzencoder/model/coverage_head.h"

/* What lasts from turn to turn. Only the rounds' thread has it, but for pacer_stop(). */
struct round_context {
    struct online *online;
    struct pacer pacer;
    struct coverage_head head;
    struct vector_store *vectors; /* NULL if the encoder is not used */
    struct list windows;          /* the most recently used last */
};

struct window {
    struct list link; /* in the context's */
    int64_t classifier;
    char name[CLASSIFIER_NAME_SIZE];
    size_t most;            /* examples: --round-examples, or fewer if memory is short */
    struct listing listing; /* the set has the first of these */
    struct reach_set *set;  /* NULL until it is loaded */
    int64_t learn_after;    /* these two as in the record when it was last listed */
    size_t relabels;
};

/* The classifier's window, which now lists all that has arrived. The context owns it. */
struct window *window_update(struct round_context *context, const struct record *record,
                             struct error *err);

/* A copy of the listing, less the ids up to `after` among its first `count`. Free it after use. */
struct window *window_copy_recent(const struct window *window, size_t count, int64_t after,
                                  struct error *err);

void window_free(struct window *window);

/* See holdout_needs_spreading(). The set must then be loaded anew. */
bool window_spread(struct window *window, struct error *err);

/*
 * Adds to the set what is listed, vectors included. That may shorten the listing, for lack of
 * memory or because examples have been evicted.
 */
bool window_load(struct round_context *context, struct window *window, struct error *err);
