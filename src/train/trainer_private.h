/* What the trainer shares with its objectives, its optimiser and its checkpoints. */
#pragma once

#include "parameters.h"

#include "syzencoder/encoder/mlm_head.h"
#include "syzencoder/train/trainer.h"

/* The examples that go through the encoder together. */
struct pass {
    struct example_iterator examples;
    struct batch *batch;
    float *states; /* [tokens][hidden]: the final ones */
    struct masked_positions masked;
    bool pooled; /* each example is one row, its mean */
};

/* Replaces a sequence's states with their gradient, given gradient[hidden], that of their mean. */
void pass_mean_backward(const struct pass *pass, size_t sequence, const float *gradient,
                        size_t hidden);

/* A loss over the final states. Each kind adds its own members. */
struct objective {
    /* How many terms the loss of these examples has. */
    size_t (*count_targets)(const struct objective *objective, struct example_iterator examples);

    /* Changes the batch's ids before the forward pass, and sets `masked`. May be NULL. */
    void (*mask)(struct objective *objective, struct pass *pass, uint64_t seed);

    /* Adds the pass's loss, and any predictions, to `metrics`. */
    bool (*measure)(struct objective *objective, struct metrics *metrics, const struct pass *pass,
                    struct error *err);

    /* Adds `weight` times the pass's loss to `*loss`, and replaces the states with its gradient. */
    bool (*learn)(struct objective *objective, double *loss, const struct pass *pass, double weight,
                  struct error *err);

    void (*free)(struct objective *objective);
    size_t label_count;
};

/* The count_targets() of a loss that has one term for each example. */
size_t objective_count_examples(const struct objective *objective,
                                struct example_iterator examples);

struct trainer {
    struct trainer_args args;
    struct trainer_state state;
    struct parameters parameters;
    struct objective *objective;
    struct learner *learner;           /* made for the first pass, once the weights are in place */
    const struct frozen_cache *frozen; /* NULL if the embeddings learn */
};

/* Its caller adds the parameters and the objective. */
struct trainer *trainer_new(const struct trainer_args *args, struct error *err);

/* One in which all learns: the model's weights or else random ones, and a head of zeros. */
struct trainer *trainer_new_whole(const struct trainer_args *args, const struct weights *names,
                                  const struct tensor_group *head, struct error *err);

/* Empties `metrics` and sizes it for these examples. */
bool metrics_init(struct metrics *metrics, const struct objective *objective,
                  struct example_iterator examples, struct error *err);

/* trainer_evaluate() for an encoder that does not learn. Takes `objective`, and fails on NULL. */
bool evaluate_objective(struct metrics *metrics, const struct encoder *encoder,
                        struct objective *objective, uint64_t seed, struct example_iterator rest,
                        struct pass_callback after_pass, struct error *err);

/* `step` counts from 0. */
double optimizer_learning_rate(const struct hyperparameters *h, size_t step);

/* Moves the weights and zeroes their gradients. Returns false instead if those are not finite. */
bool optimizer_step(struct trainer *trainer);
