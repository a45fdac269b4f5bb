/*
 * Explains a reach model's answer. A call's logit is a sum of terms: one for each feature, one for
 * each token's part in the call's vector, and the bias. Integrating the target's gradient along the
 * path from blank calls to the real ones gives each call a gain, and a term scores its value times
 * that gain. So the scores add up, and the encoder runs only forward.
 */
#pragma once

#include "syzencoder/encoder/attribution.h"
#include "syzencoder/input/input.h"
#include "syzencoder/reach/scorer.h"

struct reach_explanation {
    /* Set by the caller, who zeroes the rest. */
    const struct reach_model *model;
    const struct scorer *scorer; /* of that model alone */
    const struct input *input;   /* in FORM_CALLS */
    const float *vectors;        /* [tokens][width]: each is the mean of some rows of its call */
    const struct span *rows;     /* [tokens]: those rows */
    bool log_odds;               /* the target is the label's log-odds, and not its probability */
    bool occlusion;              /* score whole calls, by what the target loses without each */

    /* It has the label. It gains the target's values, and the scores of the tokens' own terms. */
    struct attribution *attribution;

    struct features features;
    double *feature_scores; /* [features.count] */
    double *call_scores;    /* [calls]: of the bias or, with `occlusion`, of the whole call */
};

/* Release the explanation after a failure too. */
bool reach_explain(struct reach_explanation *explanation, struct error *err);
void reach_explanation_release(struct reach_explanation *explanation);
