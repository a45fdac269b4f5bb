/* What the files of the reach trainer share. */
#pragma once

#include "syzencoder/base/hash.h"
#include "syzencoder/reach/fit.h"
#include "syzencoder/reach/scorer.h"

/* Logits are a little too sure of later programs than those that were learnt from. */
static const struct calibration usual_calibration = {0.85F, 0};

/* A zeroed struct is empty. */
struct id_list {
    uint32_t *ids;
    size_t count, capacity;
};

/* The tokens of a call. Calls that differ only in what their form leaves out share one. */
struct reach_sequence {
    size_t start;     /* in the set's tokens */
    struct span rows; /* all of them, for its pooling */
};

struct reach_call {
    struct span features; /* in the set's call_features */
    uint32_t sequence;
};

struct reach_example {
    struct span calls; /* in the set's example_calls and call_labels */
    float weight;
    uint8_t label;
    bool has_call_labels;
    bool misread; /* as in struct input */
};

struct reach_set {
    size_t width;
    struct hash_index features;

    struct hash_index sequence_index;
    struct reach_sequence *sequences; /* [sequence_index.count] */
    float *vectors;                   /* [sequence_index.count][width] */
    size_t sequence_capacity, vector_capacity;
    size_t encoded; /* how many have their vector */
    struct id_list tokens;

    struct hash_index call_index;
    struct reach_call *calls; /* [call_index.count] */
    size_t call_capacity;
    struct id_list call_features;

    struct reach_example *examples;
    size_t count, capacity;
    struct id_list example_calls;
    struct id_list call_labels;
};

static inline const float *reach_vector(const struct reach_set *set, size_t call)
{
    return set->vectors + set->calls[call].sequence * set->width;
}

/* In single precision, which is twice as fast as floats_dot(). */
static inline float reach_dot(const float *a, const float *b, size_t count)
{
    float sum = 0;

#pragma omp simd reduction(+ : sum) simdlen(16)
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* The highest of `values`, [distinct calls], among an example's calls, and which one has it. */
static inline float reach_best_call(const struct reach_set *set, size_t example,
                                    const float *values, uint16_t *call)
{
    const uint32_t *calls = set->example_calls.ids + set->examples[example].calls.start;
    float best = values[calls[0]];

    *call = 0;
    for (size_t i = 1; i < span_length(set->examples[example].calls); i++) {
        if (values[calls[i]] > best) {
            best = values[calls[i]];
            *call = (uint16_t)i;
        }
    }
    return best;
}

/* scorer_call() for one of the distinct calls. */
uint64_t reach_score_call(const struct reach_set *set, const struct scorer *scorer, size_t call,
                          double *logits);

/* Fails if some call lacks its vector of that width, unless that is 0. */
bool reach_set_check_vectors(const struct reach_set *set, size_t width, struct error *err);

/* Calls of which at least one passed a waypoint, or none did. */
struct bag {
    struct span members;
    float weight; /* its example's */
    bool positive;
};

/* What one waypoint learns from. */
struct bags {
    struct bag *list;
    size_t count, positives;
    uint32_t *members; /* [member_count]: the bags' calls end to end, as places in `calls` */
    uint32_t *calls;   /* [call_count]: each distinct one, as the set numbers it */
    size_t member_count, call_count;
};

/* A call's logit, but for its features: weights · vector + bias. */
struct probe {
    float *weights; /* [width] */
    float bias;
};

/*
 * Sets a zeroed `probe` to what the coverage head knows of a waypoint: the row of its target, or
 * else a mixture of the rows that best explain the bags, of which some must be positive and some
 * not.
 */
bool reach_prior(struct probe *probe, const struct reach_set *set, const struct bags *bags,
                 const struct reach_args *args, size_t waypoint, struct error *err);

/* Whether the head has a row for [FILE:]FUNCTION. */
bool reach_head_row(const struct coverage_head *head, const char *target, size_t *row);

/* Whether reach_prior() would be such a mixture, and so a guess. */
bool reach_prior_is_guess(const struct reach_args *args, size_t waypoint);

/*
 * Fills an empty `model` from the first `args->count` examples, with no calibration. The waypoints
 * in `features_only`, one bit for each, get no encoder term.
 */
bool reach_learn(struct reach_model *model, const struct reach_set *set,
                 const struct reach_args *args, uint32_t features_only, struct error *err);

/* What some models said of a run of examples. */
struct scores {
    struct span examples;
    double *logits; /* [examples][waypoints], not yet calibrated */
    bool *may_skip; /* [examples] */
};

bool scores_init(struct scores *scores, struct span examples, size_t waypoints, struct error *err);
void scores_release(struct scores *scores);

/* Fills in those of `part`. */
bool scores_fill(struct scores *scores, const struct reach_set *set,
                 const struct reach_model *model, struct span part, struct error *err);

/* A new array, [examples], under the model's calibration and threshold. */
struct reach_outcome *scores_outcomes(const struct scores *scores, const struct reach_set *set,
                                      const struct reach_model *model, struct error *err);
