/* Which examples are trained on, which are held out, and in what order they come. */
#pragma once

#include "dataset.h"

#include "syzencoder/encoder/encoder.h"

struct selection {
    const struct example **examples;
    size_t count;
};

static inline struct selection selection_slice(struct selection whole, size_t first, size_t most)
{
    return (struct selection){whole.examples + first, min_size(most, whole.count - first)};
}

/* Every example, in order. Free its `examples`. */
bool selection_of_all(struct selection *out, const struct dataset *dataset, struct error *err);

/* Refills `batch` with as many of `*rest` as fit, takes them off it, and returns them. */
struct selection selection_fill(struct selection *rest, struct batch *batch);

/* The same, with a single row standing for each example. */
struct selection selection_fill_pooled(struct selection *rest, struct batch *batch);

/* A zeroed struct is empty. */
struct split {
    struct selection training, validation;
    struct selection shuffled; /* the training examples in the order of `epoch` */
    size_t epoch;
};

/*
 * Holds out that share of each label, by hash: so copies of a program stay on one side, and nearly
 * all programs stay on theirs as the data grows. Examples of rare labels are repeated in training.
 */
bool split_init(struct split *split, const struct dataset *dataset, double share,
                struct error *err);
void split_release(struct split *split);

/* The examples of a step, which last until the next call. Each epoch has an order of its own. */
struct selection split_batch(struct split *split, size_t step, size_t batch, uint64_t seed);
