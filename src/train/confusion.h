/* A classifier's answers against the true labels. */
#pragma once

#include "selection.h"

#include "syzencoder/model/classifier.h"

/* A zeroed struct is empty. */
struct confusion {
    const struct head *head;
    size_t *counts; /* [true label][predicted label] */
    size_t total;
    double losses;
    float *pooled; /* scratch */
};

bool confusion_init(struct confusion *confusion, const struct head *head, struct error *err);
void confusion_release(struct confusion *confusion);

/* Classifies the `examples` that fill `batch` by their final states, [tokens][width]. */
void confusion_add(struct confusion *confusion, struct selection examples,
                   const struct batch *batch, const float *states);

double confusion_loss(const struct confusion *confusion);

/* The mean over the labels that occur or are predicted, as in scikit-learn. */
double confusion_macro_f1(const struct confusion *confusion);

/* A new object with every measure, or NULL. */
json_t *confusion_report(const struct confusion *confusion);
