/* Training and judging models. docs/training.md gives the recipes and their defaults. */
#pragma once

#include "syzencoder/kernels/backend.h"
#include "syzencoder/model/model.h"

#include <stdatomic.h>

/* What every run is given. Setting `*stop` ends it with ERROR_CANCELLED, ready to be resumed. */
struct run {
    char *const *inputs;
    size_t input_count;
    struct backend_settings backend;
    size_t seed;
    size_t max_tokens; /* 0: as many as the model or the classifier reads */
    const atomic_bool *stop;
};

/* Zero chooses by the model and the data wherever it is marked *. */
struct recipe {
    size_t steps; /* * overrides the epochs */
    double epochs;
    size_t batch;         /* * programs in a step */
    double learning_rate; /* * */
    double warmup;        /* a share of the steps */
    double weight_decay;
    double clip;
    double validation;     /* the share that is held out */
    size_t validate_every; /* * steps */
    size_t patience;       /* validations without progress that end the run; 0 for no end */
    bool no_dropout;
};

struct destination {
    char *path;
    bool overwrite;
};

/* A new model's shape. Zeros are those of the bundled model. */
struct new_model {
    char *tokenizer; /* a tokenizer.json; NULL for the destination's, or else the bundled one */
    size_t layers, hidden, heads, intermediate;
};

/* Each of these returns a report for the caller to release. */

/* Continues `model` from `folder`, or without them starts a `fresh` one. */
json_t *pretrain(const struct run *run, struct recipe recipe, const struct destination *to,
                 struct model *model, const char *folder, const struct new_model *fresh,
                 struct error *err);

#define LAYERS_BY_SIZE        SIZE_MAX
#define LAYERS_AND_EMBEDDINGS (SIZE_MAX - 1)

/* Trains a head and the top `layers`. `earlier` is a classifier file to go on from, or NULL. */
json_t *finetune(const struct run *run, struct recipe recipe, const struct destination *to,
                 struct model *model, const char *earlier, size_t layers, struct error *err);

/* Judges the classifier in the file `classifier`, or without one the model's own predictor. */
json_t *evaluate(const struct run *run, struct model *model, const char *classifier,
                 enum precision precision, struct error *err);
