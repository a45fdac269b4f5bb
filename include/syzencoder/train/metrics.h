/* How well a model does on some examples. */
#pragma once

#include "syzencoder/train/dataset.h"

/* A zeroed struct is empty. Release it after a failed evaluation too. */
struct metrics {
    size_t targets;     /* the answers that were scored: examples, or masked tokens */
    double total_loss;  /* their cross-entropy */
    size_t label_count; /* 0 for a language model */
    size_t *confusion;  /* [true label][predicted label] */
};

void metrics_release(struct metrics *metrics);

double metrics_loss(const struct metrics *metrics);

struct label_metrics {
    double precision, recall, f1;
    bool seen; /* it occurs or is predicted; macro-F1 is the mean over such labels */
};

/* As in scikit-learn, with 0 for 0 / 0. */
struct label_metrics metrics_of_label(const struct metrics *metrics, size_t label);
double metrics_accuracy(const struct metrics *metrics);
double metrics_macro_f1(const struct metrics *metrics);

/* Both run the encoder as serving does, in its device's precision. */
bool evaluate_classifier(struct metrics *metrics, const struct encoder *encoder,
                         const struct head *head, struct example_iterator examples,
                         struct pass_callback after_pass, struct error *err);

/* The encoder's model must have an MLM head. `seed` decides the masks. */
bool evaluate_masked_lm(struct metrics *metrics, const struct encoder *encoder, uint64_t seed,
                        struct example_iterator examples, struct pass_callback after_pass,
                        struct error *err);
