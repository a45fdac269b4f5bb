/*
 * Whole jobs: each reads its programs, trains or judges, logs its progress and writes its output.
 * Each returns a new report, which is JSON's null if there was nothing to do, or NULL on failure.
 */
#pragma once

#include "syzencoder/reach/examples.h"
#include "syzencoder/tokenizer/trainer.h"

/* A job fills in the zeros marked *. docs/internals/training.md has its choices. */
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

/* Where the programs come from. A bad one ends the job before it writes anything. */
struct training_inputs {
    char *const *paths;
    size_t count;
    const struct walk_filter *filter;
    const atomic_bool *stop; /* once it is set, the job saves what it can and fails */
};

struct training_job {
    struct training_inputs inputs;
    struct model *model; /* NULL to pretrain a new one */
    struct device_settings device;
    struct hyperparameters hyperparameters;
    size_t max_tokens; /* 0: as many as the model or the classifier reads */
    enum tristate canonical;
    char *classifier; /* the path of one to go on from or to judge, or NULL */
    char *output;     /* the caller keeps other jobs from it */
    bool overwrite;
};

/* What a model is trained to predict. */
enum model_objective { OBJECTIVE_MLM, OBJECTIVE_COVERAGE };

/* A new model's shape. Zeros are those of the bundled model for the objective. */
struct new_model {
    char *tokenizer; /* a tokenizer.json; NULL for the folder's own, or else the bundled one */
    size_t layers, hidden, heads, intermediate;
};

struct pretraining {
    enum model_objective objective;
    struct new_model shape;
    size_t fewest_programs; /* these two are for coverage */
    double vector_weight;
};

json_t *train_model(const struct training_job *job, const struct pretraining *goal,
                    struct error *err);

#define TRAIN_USUAL_LAYERS SIZE_MAX
#define TRAIN_ALL_LAYERS   (SIZE_MAX - 1) /* and the embeddings */

/* `layers` is how many of the top ones learn. */
json_t *train_pooled_classifier(const struct training_job *job, size_t layers, struct error *err);

/* `examples` has its targets or labels, and no program yet. */
json_t *train_reach_classifier(const struct training_job *job, struct reach_examples *examples,
                               struct reach_args args, struct error *err);

/* Judges the job's classifier, or else how well its model predicts masked tokens. */
json_t *train_evaluate(const struct training_job *job, struct error *err);

struct tokenizer_job {
    struct training_inputs inputs;
    char *folder; /* the caller makes it, and keeps other jobs from it */
    struct bpe_trainer_settings trainer;
    enum form form;
    double checkpoint_seconds;
    bool overwrite;
};

/* This one has no report. */
bool train_tokenizer(const struct tokenizer_job *job, struct error *err);
