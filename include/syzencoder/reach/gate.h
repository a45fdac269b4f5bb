/*
 * The rules of learning from a stream: which examples are held out, whether a candidate may serve,
 * and whether a version may go on skipping. All are pure functions of plain arrays.
 */
#pragma once

#include "syzencoder/reach/metrics.h"

enum {
    GATE_FEWEST_POSITIVES = 5, /* to test on, and as many again to learn from */
    GATE_FEWEST_NEGATIVES = 10,
    GATE_USUAL_POSITIVES = 10,
    GATE_MOST_POSITIVES = 100,
    GATE_STALE_ONE_IN = 4, /* a version is stale if it has not learnt one example in so many */
    GATE_REASON_SIZE = 256,
};

struct listed_example {
    int64_t id; /* rises in the order of arrival */
    float weight;
    uint8_t label;
    bool raised; /* it was sent again with a deeper label, without "replace" */
    bool old;    /* a positive whose neighbouring negatives are gone, so it is never tested on */
};

/* A zeroed struct is empty. Release `examples` with free(). */
struct listing {
    struct listed_example *examples;
    size_t count, capacity;
};

/* Spreads the positives evenly among the first `count` examples. Each class keeps its order. */
bool listing_spread(struct listing *listing, size_t count, struct error *err);

/*
 * The share of the newest positives that the fuzzer was told to run, whichever versions served. One
 * with a weight above 1 ran only to explore, and so stands for that many that were skipped.
 */
double listing_recall(const struct listing *listing);

struct holdout_rule {
    int64_t seen_through; /* the predecessor may have learnt from examples up to this id */
    size_t new_positives; /* since the last round */
    bool chosen;          /* a user chose the predecessor, so only new positives may replace it */
    /* Wrong labels only ever raise, which would favour a candidate that has learnt that noise. */
    bool without_raised;
    size_t one_in[2]; /* test on one negative, or one positive, in so many; 0 is as 1 */
};

/* How many programs the example stands for in a test, or 0 if the rule leaves it out. */
double holdout_weight(const struct holdout_rule *rule, struct listed_example example);

/* Finds where the held-out examples start. If either side has too few, the error says so. */
bool holdout_find(size_t *start, const struct listing *listing, const struct holdout_rule *rule,
                  struct error *err);

/*
 * True if the predecessor is stale, yet the newest examples are nearly all of one class, so a split
 * by time is useless. Spread the listing, and split it with a `seen_through` of 0.
 */
bool holdout_needs_spreading(const struct listing *listing, const struct holdout_rule *rule);

/* Samples about 300 examples of each class from `start` on, for a classifier that is slow. */
void holdout_sample(struct holdout_rule *rule, const struct listing *listing, size_t start);

/* How one classifier did on some examples. A zeroed struct stands for no classifier. */
struct gate_score {
    struct reach_metrics metrics;
    double base_rate;
    bool beats_guessing;
};

/* Sorts the outcomes. */
struct gate_score gate_score_of(struct reach_outcome *outcomes, size_t count);

/* Whether the candidate may serve, and why. Losses are compared only with `same_labels`. */
bool gate_decide(char reason[GATE_REASON_SIZE], const struct gate_score *candidate,
                 const struct gate_score *predecessor, bool same_labels);

/* How a version is doing on examples that it has not learnt from. */
struct gate_review {
    struct gate_score score; /* zeroed if the examples are too few */
    const char *fault;       /* why it must not skip, or NULL */
};

/* The outcomes are in order of time, and are then sorted. `recall` is what `skip` aims at. */
struct gate_review gate_review(struct reach_outcome *outcomes, size_t count, double recall);

/* True if the loss is so high that old examples may be misleading it, and for no classifier. */
bool gate_fits_poorly(const struct gate_score *score);

/*
 * Finds where, in outcomes in order of time, the mean loss changes most: at a new kernel, say.
 * Returns the index of the first outcome after that, or 0 if there is no clear change.
 */
size_t gate_find_change(const struct reach_outcome *outcomes, size_t count);

/* Whether learning from only the examples since a change did far better than from all. */
bool gate_prefers_recent(const struct gate_score *recent, const struct gate_score *all);
