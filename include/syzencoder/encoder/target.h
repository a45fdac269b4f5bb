/* What a pooled vector is judged by: a classifier's label, or likeness to another vector. */
#pragma once

#include "syzencoder/model/classifier.h"

/* Fills `probabilities`, [label_count], and returns the likeliest label. */
size_t head_predict(const struct head *head, double *probabilities, const float *pooled);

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
