/*
 * Trains a classifier, a masked language model or a model of coverage one step at a time, on a
 * device that others may be using. It has no thread and no clock. All its randomness derives from
 * the seed and the step's number, so a run that is resumed from a checkpoint ends with the very
 * same weights.
 *
 * Layer index 0 is the embeddings and N is the Nth layer, as in `hidden_states` of transformers.
 */
#pragma once

#include "coverage_set.h"
#include "frozen.h"

#include "syzencoder/encoder/learner.h"
#include "syzencoder/encoder/mlm_head.h"
#include "syzencoder/train/job.h"

/* How well a model does on some examples. Free `confusion` after a failed evaluation too. */
struct metrics {
    size_t targets;     /* the answers that were scored: examples, or masked tokens */
    double total_loss;  /* their cross-entropy */
    size_t label_count; /* 0 for a language model */
    size_t *confusion;  /* [true label][predicted label] */
};

static inline double metrics_loss(const struct metrics *metrics)
{
    return metrics->total_loss / (double)metrics->targets;
}

struct label_metrics {
    double precision, recall, f1;
    bool seen; /* it occurs or is predicted; macro-F1 is the mean over such labels */
};

/* As in scikit-learn, with 0 for 0 / 0. */
struct label_metrics metrics_of_label(const struct metrics *metrics, size_t label);
double metrics_macro_f1(const struct metrics *metrics);

/* The examples that go through the encoder together. */
struct pass {
    struct examples examples;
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
    /*
     * Adds the pass's loss to `metrics`. With a `weight` of 0 it adds any predictions too, and with
     * another it replaces the states with the gradient of that many times the loss.
     */
    bool (*score)(struct objective *objective, struct metrics *metrics, const struct pass *pass,
                  double weight, struct error *err);
    void (*free)(struct objective *objective);
    size_t label_count;

    /* For a loss on tokens, or else NULL: how many it has, and a way to hide them in a batch. */
    size_t (*count_masked)(const struct objective *objective, struct examples examples);
    void (*mask)(struct objective *objective, struct pass *pass, uint64_t seed);
};

/* Empties `metrics` and sizes it for these examples. */
bool metrics_init(struct metrics *metrics, const struct objective *objective,
                  struct examples examples, struct error *err);

/* Runs `encoder` as serving does, in its device's precision. Takes `objective`; NULL fails. */
bool objective_evaluate(struct objective *objective, struct metrics *metrics,
                        const struct encoder *encoder, uint64_t seed, struct examples examples,
                        struct pass_callback after_pass, struct error *err);

/* `gradients` lie as head_tensors() has them, or are NULL for a head that does not learn. */
struct objective *classification_new(const struct head *head, float *gradients, struct error *err);

/* objective_evaluate() with the MLM head that the encoder's model must have. */
bool masked_lm_evaluate(struct metrics *metrics, const struct encoder *encoder, uint64_t seed,
                        struct examples examples, struct pass_callback after_pass,
                        struct error *err);

/* The embeddings, a layer or a head. Each array is [layout.floats]. */
struct parameter_group {
    struct tensor_group layout;
    float *values, *gradients; /* a frozen group has only values, which are its best too */
    float *first_moments, *second_moments;
    float *best; /* the values at the best validation */
    struct pages memory;
};

struct trainer_state {
    size_t step;             /* how many are done */
    size_t validations;      /* likewise */
    size_t validated_at;     /* the step of the last */
    size_t without_progress; /* validations since one was the best or had the lowest loss */
    double lowest_loss;
    size_t best_step;
    double best_loss, best_macro_f1;
    bool diverged; /* a step or an evaluation failed on a number that is not finite */
};

/* A zeroed struct is empty. Set the first members, and then start it for one of the objectives. */
struct trainer {
    struct device *device;
    const struct model *model; /* to start from; NULL for a new one, which no classifier can be */
    struct hyperparameters hyperparameters;
    struct pass_callback after_pass;
    size_t first_trainable;            /* a layer index; past the last, only the head learns */
    const struct frozen_cache *frozen; /* the layers below that, filled by the first pass */

    struct trainer_state state;
    struct parameter_group *groups; /* by layer index, and empty if not saved */
    struct parameter_group *head;   /* the last of those */
    struct objective *objective;
    struct learner *learner;        /* made for the first pass, once the weights are in place */
    struct trainable_layer *layers; /* its view of the groups */
};

/* A linear head on the mean of the final states. `earlier` is one to go on from, or NULL. */
bool trainer_start_classification(struct trainer *trainer, const struct labels *labels,
                                  const struct classifier_file *earlier, struct error *err);

/* A new head's bias starts at the frequencies of the tokens in `corpus`. */
bool trainer_start_masked_lm(struct trainer *trainer, const struct tokenizer *tokenizer,
                             struct examples corpus, struct error *err);

/* The head has the finished set's functions, and starts from any rows of its earlier head. */
bool trainer_start_coverage(struct trainer *trainer, const struct coverage_set *set,
                            struct examples training, double vector_weight, struct error *err);

void trainer_release(struct trainer *trainer);

struct step_metrics {
    double loss; /* the mean */
    double learning_rate;
    size_t tokens;
};

/*
 * One update of the weights from all of `examples`, at least one, in as many passes as they need.
 * `metrics` grows with each pass. After a failure, only save or release.
 */
bool trainer_step(struct trainer *trainer, struct step_metrics *metrics, struct examples examples,
                  struct error *err);

/* Scores the current weights, without dropout, and with the same masks each time. */
bool trainer_evaluate(struct trainer *trainer, struct metrics *metrics, struct examples examples,
                      struct error *err);

/* Records a validation. If it is the best, by macro-F1 and then loss, keeps the weights: true. */
bool trainer_keep_if_best(struct trainer *trainer, const struct metrics *validation);

/* Whether its steps or its patience have run out. */
bool trainer_is_finished(const struct trainer *trainer);

/* A group's best values, or the current ones if none were validated. */
const float *trainer_best(const struct trainer *trainer, const struct parameter_group *group);

/* Writes all such weights, with any `other_head` in place of the head. Takes `metadata`. */
bool trainer_save_weights(const struct trainer *trainer, const char *path,
                          const struct coverage_head *other_head, json_t *metadata,
                          struct error *err);

/* `identity` is an object of all that decides the run's result: see docs/internals/formats.md. */
bool trainer_save_checkpoint(const struct trainer *trainer, const char *path,
                             const json_t *identity, struct error *err);

/*
 * Before any step or evaluation. Another run's checkpoint is refused and changes nothing. The first
 * key of `identity` that differs is then the error's `param`.
 */
bool trainer_load_checkpoint(struct trainer *trainer, const char *path, const json_t *identity,
                             struct error *err);

/* Version 1 lacks this key of the identity, so a difference in it shows only in the data's hash. */
#define CHECKPOINT_LENGTH_KEY "--max-tokens"

/*
 * Makes a head of zeros, and the groups from the layer index `first_saved` up, called as in
 * `names`. Those get the model's weights, or else random ones.
 */
bool parameters_init(struct trainer *trainer, const struct weights *names, size_t first_saved,
                     struct tensor_group head, struct error *err);

/* Reads whichever of the groups' embeddings and layers `source` has. */
bool parameters_read(struct trainer *trainer, const struct weights *source, struct error *err);

/* BERT's initial weights: small random matrices, norms that change nothing, and no biases. */
void parameters_draw(const struct parameter_group *group, uint64_t seed);

bool parameters_make_learner(struct trainer *trainer, struct error *err);

/* `step` counts from 0. */
double optimizer_learning_rate(const struct hyperparameters *h, size_t step);

/* Moves the weights and zeroes their gradients. Returns false instead if those are not finite. */
bool optimizer_step(struct trainer *trainer);
