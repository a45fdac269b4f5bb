/* Which examples judge a candidate, and whether it may serve. There is no lock or clock here. */
#pragma once

#include "store.h"

enum {
    GATE_FEWEST_POSITIVES = 5, /* to judge on, and as many again to learn from */
    GATE_FEWEST_NEGATIVES = 10,
    GATE_STALE_ONE_IN = 4, /* a version that lacks this much of either kind of example is stale */
};

struct holdout_rule {
    int64_t seen_through; /* the predecessor may have learnt from examples up to this id */
    size_t new_positives; /* since the last round */
    bool skip_raised;
    bool chosen;        /* someone chose the predecessor, so old positives alone cannot unseat it */
    size_t thinning[2]; /* only one negative, or positive, in so many judges; 0 is as 1 */
};

/*
 * A label that was raised is never taken back, so sending programs again with wrong labels would
 * leave noise that is still correlated with the truth. Such examples do not judge a predecessor.
 */
bool holdout_judges(const struct holdout_rule *rule, struct listed_example example);

/*
 * Finds where the newest examples start, which judge what is learnt from those before. If there are
 * too few of either, the error says what is missing.
 */
bool holdout_find(size_t *start, const struct listing *listing, const struct holdout_rule *rule,
                  struct error *err);

/*
 * Whether order in time has failed: the newest examples are too few, or most of one kind, although
 * the predecessor is stale. That comes of a long run of one label. Spread the listing, and find
 * them again with a `seen_through` of 0.
 */
bool holdout_is_lopsided(const struct listing *listing, const struct holdout_rule *rule);

/* Has only some hundreds of the examples from `start` on judge, for a predecessor that is slow. */
void holdout_thin(struct holdout_rule *rule, const struct listing *listing, size_t start);

/* Spreads the positives evenly among the first `count` examples. Each kind keeps its order. */
bool listing_spread(struct listing *listing, size_t count, struct error *err);

/* What a classifier said of one example. */
struct prediction {
    double chance;     /* of any label but the first */
    double likelihood; /* of its true label */
    bool positive;     /* in truth */
    bool predicted;    /* the likeliest label is not the first */
    bool skip;
};

/* Both sort the predictions. */
struct online_metrics gate_measure(struct prediction *predictions, size_t count);
bool gate_beats_guessing(struct prediction *predictions, size_t count);

struct verdict {
    struct online_metrics candidate;
    bool beats_guessing;
    struct online_metrics predecessor; /* on the same examples; empty if there is none */
    bool same_labels;                  /* so that their losses can be compared */
};

/* Returns whether the candidate may serve, and says why or why not. */
bool gate_decide(const struct verdict *verdict, char reason[ONLINE_REASON_SIZE]);
