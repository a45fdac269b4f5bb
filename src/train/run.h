/* What the jobs share while they run: the device, the examples, and the training loop. */
#pragma once

#include "trainer.h"

/* What this process has trained, as opposed to the whole run, which may have been resumed. */
struct run_statistics {
    size_t steps, tokens;
    double started_at, training_seconds;
    double recent_loss;
    struct step_metrics step; /* of the one under way */
};

/* Start it with only its job. run_close() frees whatever is put here. */
struct run {
    struct training_job job;            /* its hyperparameters and max_tokens get their defaults */
    struct classifier_file *classifier; /* or NULL */
    struct device *device;
    struct encoder *base, *derived;

    enum form form;
    size_t programs;      /* in FORM_CALLS, an example without a label is a call */
    size_t truncated;     /* programs that were not read to their end */
    struct labels labels; /* these two only for a pooled classifier */
    struct label_tally tally;
    struct coverage_set coverage; /* only for a model of coverage */
    struct reach_examples *reach; /* only for a reach classifier, and borrowed */
    struct dataset dataset;
    struct split split;

    struct frozen_cache frozen;
    struct trainer trainer;
    struct examples validation;                          /* of the split, or its start */
    bool (*publish)(struct run *run, struct error *err); /* writes the best weights */
    struct file_path checkpoint;
    json_t *identity; /* all that decides the result, by the name of its flag */
    struct digest identity_digest;

    const char *activity; /* starts a line of progress; NULL during a step */
    const char *unit;     /* what that line counts; NULL for examples */
    double reported_at, next_checkpoint_at;
    struct run_statistics statistics;
};

/* For a job that has a model. Opens the device and any classifier, and settles the form. */
bool run_open(struct run *run, struct error *err);

/* Returns `report`, which may be NULL, with the count of any programs that were cut. */
json_t *run_close(struct run *run, json_t *report, struct error *err);

/* Returns `report`, and takes NULL for a lack of memory. */
json_t *run_report(json_t *report, struct error *err);

static inline json_t *figure_if(bool defined, double figure)
{
    return defined ? json_real(figure) : json_null();
}

/* Loads the model, with the classifier's layers if there is one, until run_unload(). */
const struct encoder *run_load(struct run *run, struct error *err);
void run_unload(struct run *run);

typedef bool run_adder(struct run *run, const struct input *input, const struct reader_item *item,
                       struct error *err);

/* Prepares each program for `add`. `most_tokens` is the model's limit on --max-tokens. */
bool run_read(struct run *run, const struct tokenizer *tokenizer, size_t most_tokens,
              run_adder *add, struct error *err);

/* Adds each window to the dataset as an example with no label. */
run_adder run_add_windows;

/* Fills the dataset, the labels and their tally. */
bool run_read_labelled(struct run *run, struct error *err);

/* A new array, or NULL. */
json_t *run_label_names(const struct run *run);

/* Fills `examples` for a reach classifier, with no vectors yet. */
bool run_read_reach(struct run *run, struct reach_examples *examples, bool with_vectors,
                    struct error *err);
bool run_encode_calls(struct run *run, struct reach_set *set, struct error *err);

/* Whether the file can be read, and has just those bytes. */
bool run_file_holds(const char *path, const struct buffer *bytes);

/* The rest is in loop.c. This logs progress now and then, and fails once told to stop. */
struct pass_callback run_progress(struct run *run, const char *activity, const char *unit);

/* Gives the trainer the device, the model and the hyperparameters, which must be complete. */
void run_prepare_trainer(struct run *run, size_t first_trainable);

/* Sets the identity: the data and the hyperparameters, and the job's `own`, which it takes. */
bool run_identify(struct run *run, json_t *own, struct error *err);

/*
 * Gives the trainer its checkpoint, if there is one. Another run's is refused or, if that is
 * allowed and only the data differs, replaced.
 */
bool run_resume(struct run *run, bool data_may_change, struct error *err);

/*
 * Trains to the end, with validations and checkpoints, and returns a report. A model is published
 * at each best validation too. A classifier is not, since its output may be the earlier one, or be
 * in service.
 */
json_t *run_train(struct run *run, struct error *err);
