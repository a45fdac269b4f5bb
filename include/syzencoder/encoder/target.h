/* What a pooled vector is judged by: a classifier's label, or likeness to another vector. */
#pragma once

#include "syzencoder/model/classifier.h"

#include <float.h>
#include <math.h>

/* The cross-entropy of an answer that was given this probability. It is finite even at zero. */
static inline double cross_entropy_of(double probability)
{
    return -log(probability + DBL_MIN);
}

/* Fills `probabilities`, [label_count], and returns the likeliest label. */
size_t head_predict(const struct head *head, double *probabilities, const float *pooled);

/* Where head_learn() puts the gradients. Those of the head's own weights are added to. */
struct head_gradients {
    float *weights, *bias;
    float *pooled;
};

/* Returns the cross-entropy of `label`, and goes backward from `weight` times that. */
double head_learn(const struct head *head, const struct head_gradients *gradients, size_t label,
                  double weight, const float *pooled);

/* With a head, `label` of it. Without, `reference`. */
struct target {
    const struct head *head;
    size_t label;
    const float *reference; /* [width] */
    size_t width;
};

/*
 * The label's probability, or the cosine similarity. Fills `gradient`, [width], with its gradient.
 */
double target_value(const struct target *target, double *gradient, const float *pooled);

/*
 * Writes the label's logit, or the cosine similarity, as direction · pooled + constant. Fills
 * `direction`, [width], and returns the constant.
 */
double target_linear_form(const struct target *target, double *direction, const float *pooled);
