/*
 * The model in a classifier of kind reach. For each waypoint, it gives the chance that a program
 * which passed those before it passes that one too:
 *
 *   a call's logit     = bias + the weights of its features + weights · the encoder's vector of it
 *   a program's logit  = slope × logsumexp(its calls' logits) + intercept
 *
 * So a program reaches what any one of its calls reaches. Label 0 is "reached nothing", and label
 * `s` is "passed `s` waypoints and no more".
 */
#pragma once

#include "syzencoder/model/safetensors.h"

enum { REACH_MOST_WAYPOINTS = 16 };

/* Of telling the programs that pass the first waypoint from the rest. */
struct reach_metrics {
    size_t programs, positives; /* both 0 if nothing was measured */
    double average_precision;
    double loss;              /* the mean cross-entropy of the labels */
    double precision, recall; /* of the likeliest label; NaN from a file, which lacks them */
    double skip_share;        /* of all the programs */
    double skip_recall;       /* the share of the positives that are not skipped */
};

/* A new object, which is JSON's null if nothing was measured. NULL if memory is out. */
json_t *reach_metrics_json(const struct reach_metrics *metrics);

struct calibration {
    float slope, intercept;
};

static inline double calibration_apply(struct calibration calibration, double logit)
{
    return calibration.slope * logit + calibration.intercept;
}

/* A zeroed struct is empty. */
struct reach_model {
    size_t waypoints;
    size_t width;           /* 0 if it has no encoder term */
    size_t feature_count;   /* of those that have a weight */
    uint64_t *features;     /* [feature_count] hashes, rising */
    float *feature_weights; /* [feature_count][waypoints] */
    float *weights;         /* [waypoints][width] */
    float bias[REACH_MOST_WAYPOINTS];
    struct calibration calibration[REACH_MOST_WAYPOINTS];

    /*
     * The first feature of each call that it learnt from, rising. It skips no program with another
     * call. NULL if its file has no list, and then it knows every call.
     */
    uint64_t *call_names;
    size_t call_name_count;

    double threshold; /* skip a program whose chance at the first waypoint is lower */
    double recall;    /* what the threshold was chosen for */
    char *targets[REACH_MOST_WAYPOINTS]; /* the function of each waypoint; NULL if labels were given
                                          */
    struct reach_metrics metrics;        /* on programs later than those that it had learnt from */

    /* Only a fit sets these. Its threshold is 0 unless it beat guessing on later programs. */
    bool beats_guessing;       /* on programs that it had not learnt from */
    double unproven_threshold; /* for a caller with proof of its own */
};

void reach_model_release(struct reach_model *model);

struct reach_prediction {
    size_t label;  /* the likeliest */
    double chance; /* of any label but the first */
    bool skip;
};

/* Fills `probabilities`, [waypoints + 1], from a program's uncalibrated logits. */
struct reach_prediction reach_predict(const struct reach_model *model, double *probabilities,
                                      const double *logits);

/* For classifier.c: a file's tensors and metadata that are particular to this kind. */
bool reach_model_read(struct reach_model *model, const struct safetensors *file, size_t waypoints,
                      size_t hidden, struct error *err);
void reach_model_list_tensors(struct tensor_list *list, const struct reach_model *model);
json_t *reach_model_metadata(const struct reach_model *model);

/* A new array of the targets' names, which is empty if there are none. */
json_t *reach_targets_json(const struct reach_model *model);
