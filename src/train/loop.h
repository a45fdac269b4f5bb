/*
 * The one training loop: steps, validation, early stopping, checkpoints and resuming. All its
 * randomness derives from the seed and the step, so a resumed run ends with the very same weights.
 */
#pragma once

#include "checkpoint.h"
#include "network.h"
#include "selection.h"
#include "workbench.h"

struct loop;

/* One step's work, of which a task's learn() takes a pass at a time. */
struct lesson {
    struct selection whole, rest;
    uint64_t seed;
    struct dropouts dropouts; /* new for each pass */
    double loss;              /* the mean over the step, so far as it has come */
};

/* What is being learned. */
struct task {
    /* Takes some examples off `lesson->rest`, and adds their part of the loss and the gradients. */
    bool (*learn)(struct loop *loop, struct lesson *lesson, struct error *err);
    bool (*validate)(struct loop *loop, struct verdict *verdict, struct error *err);

    /* Writes the best weights where the user wants them. */
    bool (*publish)(struct loop *loop, struct error *err);
    bool publishes_early; /* and not only at the end */
    bool classifies;
};

/* A task embeds one, zeroed, and sets up all but its standing. */
struct loop {
    const struct task *task;
    struct dataset dataset;
    struct split split;
    struct recipe recipe; /* with no choice left open */
    struct workbench bench;
    struct network network;
    char *checkpoint;
    bool start_competes; /* the weights that it starts with may remain the best */
    json_t *identity;

    struct standing standing;
};

/* Steps in one pass over the training examples. */
size_t loop_epoch(const struct loop *loop);

/* Sets the identity, adding what decides any run's result to the task's `own`, which it takes. */
bool loop_identify(struct loop *loop, json_t *own, struct error *err);

/* Of the identity. */
bool loop_digest(const struct loop *loop, struct digest *out, struct error *err);

/* Goes on from the checkpoint if there is one, unless told to `start_over`. */
bool loop_resume(struct loop *loop, bool start_over, struct error *err);

/* Trains to the end and publishes. Returns a report. */
json_t *loop_run(struct loop *loop, struct error *err);

void loop_release(struct loop *loop);
