/*
 * Training a classifier of kind reach (model/reach.h). There is no thread, clock or file here:
 *
 *   reach_set_add for each program, oldest first
 *   reach_set_encode, or reach_set_unencoded and reach_set_mark_encoded around an engine's job
 *   reach_fit, then classifier_serialize_reach
 *
 * and again as examples come. Whatever takes a const set may run on several threads at once.
 */
#pragma once

#include "syzencoder/base/progress.h"
#include "syzencoder/encoder/encoder.h"
#include "syzencoder/input/input.h"
#include "syzencoder/model/classifier.h"
#include "syzencoder/model/coverage_head.h"
#include "syzencoder/reach/metrics.h"

enum {
    REACH_FEWEST_EXAMPLES = 5,     /* of positives, and of negatives, to fit at all */
    REACH_FEWEST_TO_VALIDATE = 20, /* with fewer positives, a model has no metrics */
};

/* Examples in the order of time. Equal calls are kept, and encoded, only once. */
struct reach_set;

/* `width` is the encoder's, or 0 for a set without vectors. */
struct reach_set *reach_set_new(size_t width, struct error *err);
void reach_set_free(struct reach_set *set);

/*
 * Appends a program that was prepared in FORM_CALLS. Its label is how many waypoints it passed.
 * `call_labels` is the same for each call, or NULL. A failure adds no example.
 */
bool reach_set_add(struct reach_set *set, const struct input *input, size_t label,
                   const uint8_t *call_labels, struct error *err);

/*
 * Says how many programs of the stream an example stands for, which is 1 at first and must be above
 * 0. Learning, calibration, the threshold and the metrics all count it that many times.
 */
void reach_set_weigh(struct reach_set *set, size_t example, double weight);

/* The memory that its contents take. */
size_t reach_set_bytes(const struct reach_set *set);

size_t reach_set_count(const struct reach_set *set);

/* How many of the first `count` examples have at least that label. */
size_t reach_set_count_reaching(const struct reach_set *set, size_t count, size_t label);

/* How many distinct calls still lack their vector. */
size_t reach_set_unencoded_count(const struct reach_set *set);

/* What the encoder must do for one of those, from 0. It points into the set until the next add. */
struct pooling reach_set_unencoded(struct reach_set *set, size_t index);

/* Says that the first `count` of those have been written. */
void reach_set_mark_encoded(struct reach_set *set, size_t count);

/* Does all that on a borrowed encoder. What was done before a failure is kept. */
bool reach_set_encode(struct reach_set *set, const struct encoder *encoder,
                      struct pass_callback after_pass, struct error *err);

/* Fails, with a message for a user, if the first `count` examples are too few to fit. */
bool reach_check_counts(const struct reach_set *set, size_t count, struct error *err);

struct reach_args {
    size_t count; /* how many examples to learn from, from the first */
    size_t waypoints;
    const char *const *targets;       /* [waypoints] functions, or NULL if they are not known */
    const struct coverage_head *head; /* the encoder's; may be NULL or empty */
    double recall;                    /* the share of positives that `skip` is to let through */
    bool no_encoder;                  /* weigh the features alone */
    bool no_call_labels;
    bool unordered; /* the examples are not in the order of time, so none is known to be later */
    struct pass_callback progress; /* called every few milliseconds; a failure stops the fit */
};

/*
 * Fills an empty `model`, with its calibration, threshold and metrics. Those come from models that
 * learnt from earlier examples and predicted later ones. The same set and arguments give the same
 * model. It skips nothing unless they beat guessing. Too few positives or negatives are
 * ERROR_INVALID. Release `model` after a failure too.
 */
bool reach_fit(struct reach_model *model, const struct reach_set *set,
               const struct reach_args *args, struct error *err);

/*
 * A new array of what any model of the same encoder says of some examples, in their order, as it
 * would when serving. It adds to `confusion`, [true label][predicted label], unless that is NULL.
 */
struct reach_outcome *reach_set_judge(const struct reach_set *set, const struct reach_model *model,
                                      struct span examples, size_t *confusion, struct error *err);
