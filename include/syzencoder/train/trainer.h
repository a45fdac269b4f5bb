/*
 * Trains a classifier, a masked language model or a model of coverage one step at a time, on a
 * device that others may be using. It has no thread and no clock. All its randomness derives from
 * the seed and the step's number, so a run that is resumed from a checkpoint ends with the very
 * same weights.
 *
 * Layer index 0 is the embeddings and N is the Nth layer, as in `hidden_states` of transformers.
 */
#pragma once

#include "syzencoder/train/coverage_set.h"
#include "syzencoder/train/frozen.h"
#include "syzencoder/train/metrics.h"

/* The functions below fill in the zeros marked *. docs/training.md has their choices. */
struct hyperparameters {
    size_t seed;
    size_t steps; /* * from the epochs, if there are any */
    double epochs;
    size_t batch;         /* * examples in a step */
    double learning_rate; /* * at its peak */
    double warmup;        /* a share of the steps */
    double weight_decay;
    double clip;           /* the largest norm of the gradients; 0 for no limit */
    double validation;     /* the share that is held out */
    size_t validate_every; /* * steps */
    size_t patience;       /* evaluations without progress that end training; 0 for no end */
    bool no_dropout;
};

/* `examples` is how many an epoch has. */
void classification_defaults(struct hyperparameters *h, const struct model_config *config,
                             size_t first_trainable, size_t examples);
void masked_lm_defaults(struct hyperparameters *h, const struct model_config *config,
                        bool from_scratch, size_t examples);
void coverage_defaults(struct hyperparameters *h, const struct model_config *config,
                       bool from_scratch, size_t examples);

/* The layer index from which a classifier for this model learns, unless told otherwise. */
size_t classification_first_trainable(const struct model_config *config);

bool masked_lm_find_mask(uint32_t *id, const struct tokenizer *tokenizer, struct error *err);

/* What these and the next struct point to must outlive the trainer. */
struct trainer_args {
    struct device *device;
    const struct model *model; /* to start from; NULL for a new one, which no classifier can be */
    struct hyperparameters hyperparameters;
    struct pass_callback after_pass;
};

struct classification_args {
    const struct labels *labels;
    const struct classifier_file *earlier; /* to go on from, or NULL */
    size_t first_trainable;                /* a layer index; past the last, only the head learns */
    const struct frozen_cache
        *frozen; /* the layers below that, filled by the first pass; or NULL */
};

struct coverage_args {
    const struct coverage_set *set;      /* finished */
    struct example_iterator training;    /* its examples that are not held out */
    const struct coverage_head *earlier; /* the model's head, which may be empty */
    double vector_weight;                /* of the vectors' part of the loss */
};

struct trainer;

/* A linear head on the mean of the final states. */
struct trainer *trainer_new_classification(const struct trainer_args *args,
                                           const struct classification_args *classification,
                                           struct error *err);

/* Every layer learns. A new head's bias starts at the frequencies of the tokens in `corpus`. */
struct trainer *trainer_new_masked_lm(const struct trainer_args *args,
                                      const struct tokenizer *tokenizer,
                                      struct example_iterator corpus, struct error *err);

/* Every layer learns. The head has the set's functions, and starts from any earlier rows. */
struct trainer *trainer_new_coverage(const struct trainer_args *args,
                                     const struct coverage_args *coverage, struct error *err);

void trainer_free(struct trainer *trainer);

struct step_metrics {
    double loss; /* the mean */
    double learning_rate;
    size_t tokens;
};

/*
 * One update of the weights from all of `examples`, at least one, in as many passes as they need.
 * `metrics` grows with each pass. After a failure, only save or free.
 */
bool trainer_step(struct trainer *trainer, struct step_metrics *metrics,
                  struct example_iterator examples, struct error *err);

/* Scores the current weights, without dropout, and with the same masks each time. */
bool trainer_evaluate(struct trainer *trainer, struct metrics *metrics,
                      struct example_iterator examples, struct error *err);

/* Records a validation. If it is the best, by macro-F1 and then loss, keeps the weights: true. */
bool trainer_keep_if_best(struct trainer *trainer, const struct metrics *validation);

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

const struct trainer_state *trainer_state(const struct trainer *trainer);

/* Whether its steps or its patience have run out. */
bool trainer_is_finished(const struct trainer *trainer);

/* The head's best values, or the current ones if none were validated, as its tensors lie. */
const float *trainer_best_head(const struct trainer *trainer);

/* Writes all such weights, with any `other_head` in place of the head. Takes `metadata`. */
bool trainer_save_weights(const struct trainer *trainer, const char *path,
                          const struct coverage_head *other_head, json_t *metadata,
                          struct error *err);

/* `identity` is an object of all that decides the run's result. docs/training.md has the format. */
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
