/* How much each token of a sequence added to a target. */
#pragma once

#include "syzencoder/encoder/encoder.h"
#include "syzencoder/encoder/target.h"

#define LABEL_PREDICTED SIZE_MAX

struct attribution {
    float *scores; /* [tokens], which the caller provides */
    double score;
    double baseline_score;
    double delta;     /* the sum of `scores`, less (score - baseline_score) */
    size_t label;     /* the one explained, when there is a head */
    size_t predicted; /* and the likeliest */
    size_t steps;
};

static inline double attribution_sum(const struct attribution *attribution, struct span tokens)
{
    double sum = 0;

    for (size_t i = tokens.start; i < tokens.end; i++)
        sum += attribution->scores[i];
    return sum;
}

/* Fills in what the target left to the input: its predicted label, or itself as the reference. */
void attribution_resolve_target(struct attribution *out, struct target *target,
                                const float *pooled);

/* Sets `delta` from the `count` scores. It fails if they are not all finite. */
bool attribution_measure_delta(struct attribution *out, size_t count, struct error *err);

/*
 * Splits the target's linear form over `states`, [count][width]. The target's label may be
 * LABEL_PREDICTED, and its reference NULL for the sequence's own vector.
 */
bool attribute_by_projection(struct attribution *out, struct target target, const float *states,
                             size_t count, struct error *err);

/* What these point to must outlive the computation. */
struct integrated_gradients_args {
    const struct encoder *encoder;
    struct sequence input;
    const struct head *head;
    size_t label;              /* or LABEL_PREDICTED */
    struct sequence reference; /* without a head; empty for the input itself */
    size_t steps;
    double tolerance;  /* of |delta|, or 0. With one, `steps` are only the first */
    size_t most_steps; /* however tight the tolerance */
};

/*
 * Integrated gradients at the output of the embeddings, from a baseline of token 0 everywhere. They
 * are computed in short slices, so that batches can run in between.
 */
struct integrated_gradients;

struct integrated_gradients *integrated_gradients_new(const struct integrated_gradients_args *args,
                                                      struct attribution *out, struct error *err);
void integrated_gradients_free(struct integrated_gradients *ig);

/* The activations that a forward pass keeps for the backward one. Devices add their own members. */
struct tape {
    struct device *device;
};

struct tape *tape_new(struct device *device, struct error *err);
void tape_free(struct tape *tape);

enum progress {
    PROGRESS_FAILED,
    PROGRESS_IN_PASS,        /* the next slice needs the tape as it is */
    PROGRESS_BETWEEN_PASSES, /* another attribution may use the tape */
    PROGRESS_DONE,
};

/*
 * Runs one slice. The weights that it needs may be packed at their first use, so only one thread at
 * a time may be in here for a device.
 */
enum progress integrated_gradients_advance(struct integrated_gradients *ig, struct tape *tape,
                                           struct error *err);
