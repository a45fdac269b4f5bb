/* How well a classifier tells the programs that pass the first waypoint from the rest. */
#pragma once

#include "syzencoder/model/reach.h"

/* What a classifier said of one example, beside the truth. */
struct reach_outcome {
    double weight;     /* how many programs of the user's stream the example stands for */
    double chance;     /* of any label but the first */
    double likelihood; /* of the true label */
    bool positive;     /* in truth */
    bool predicted;    /* the likeliest label is not the first */
    bool skip;
};

/* `logits` are one program's, for reach_predict(). */
struct reach_outcome reach_outcome_of(const struct reach_model *model, const double *logits,
                                      size_t label, double weight);

/* The two counts are of examples, and all else is weighted. Sorts the outcomes. */
struct reach_metrics reach_metrics_of(struct reach_outcome *outcomes, size_t count);

/* The weighted share of positives, which is the average precision of guessing. */
double reach_base_rate(const struct reach_outcome *outcomes, size_t count);

/* True if the ranking is both much better than guessing and too good for luck. Sorts them too. */
bool reach_beats_guessing(struct reach_outcome *outcomes, size_t count);
