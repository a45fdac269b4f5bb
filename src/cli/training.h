/* What pretrain, finetune and evaluate share: flags, the device, the data, and the training loop.
 */
#pragma once

#include "census.h"
#include "command.h"
#include "inputs.h"
#include "model_choice.h"
#include "output_lock.h"
#include "syzencoder/service/service.h"
#include "syzencoder/train/trainer.h"

struct training_settings {
    struct service_settings service; /* only for its model and its device */
    struct hyperparameters hyperparameters;
    size_t max_tokens; /* 0: as many as the model or the classifier reads */
    enum tristate canonical;
    char *classifier;
    char *output;
    bool output_is_folder;
    bool overwrite;
};

extern struct training_settings training_settings;

extern const struct option_spec training_run_options[];
extern const struct option_spec training_hyperparameter_options[];

/* clang-format off */
#define TRAINING_FIELD(member) offsetof(struct training_settings, member)
#define HYPERPARAMETER(member) TRAINING_FIELD(hyperparameters.member)

#define TRAINING_RUN_GROUP {"Running", training_run_options, &training_settings}
#define TRAINING_HYPERPARAMETER_GROUP \
    {"Recipe", training_hyperparameter_options, &training_settings}
#define TRAINING_MODEL_GROUP {"Model", model_choice_options, &training_settings.service}
/* clang-format on */

#define TRAINING_INPUT_HELP INPUTS_HELP "A bad program ends the run before it starts.\n"

/* What this process has trained, as opposed to the whole run, which may have been resumed. */
struct run_statistics {
    size_t steps, tokens;
    double started_at, training_seconds;
    double recent_loss;
    struct step_metrics step; /* of the one under way */
};

/* One run of a command. training_main() frees whatever the command puts here. */
struct training {
    struct operands inputs;
    const atomic_bool *stop;
    bool misused;        /* the work failed for a mistake in the command line */
    struct model *model; /* NULL for a new one */
    const char *model_folder;
    struct classifier_file *classifier; /* or NULL */
    struct device *device;
    struct encoder *base, *derived;

    enum form form;
    size_t max_tokens;
    size_t programs;               /* in FORM_CALLS, an example without a label is a call */
    size_t truncated;              /* programs that were not read to their end */
    struct labels labels;          /* only for a classifier */
    struct census census;          /* likewise */
    struct coverage_set *coverage; /* the command's, if it wants coverage read */
    struct dataset dataset;
    struct split split;

    struct frozen_cache *frozen;
    struct trainer *trainer;
    struct output_lock lock;
    char *checkpoint;
    json_t *identity; /* all that decides the result, by the name of its flag */
    struct digest identity_digest;

    const char *activity; /* starts a line of progress; NULL during a step */
    const char *unit;     /* what that line counts; NULL for examples */
    double reported_at, next_checkpoint_at;
    struct run_statistics statistics;
};

/* A command's own part. Returns the report to print, or JSON's null if there was nothing to do. */
typedef json_t *training_work(struct training *t, struct error *err);

/* Locks any output, opens the model, if wanted, and any --classifier, and does the work. */
enum outcome training_main(training_work *work, bool with_model, struct operands inputs,
                           struct error *err);

bool training_open_device(struct training *t, const struct model_config *config, struct error *err);

/* Loads the model, with the classifier's layers if there is one, until training_unload(). */
const struct encoder *training_load(struct training *t, struct error *err);
void training_unload(struct training *t);

/* Fills the dataset, or else `coverage`, up to --max-tokens of each program, which may not be more
 * than `most_tokens`.
 */
bool training_read(struct training *t, const struct tokenizer *tokenizer, size_t most_tokens,
                   bool labelled, struct error *err);

enum { TRAINING_LONGEST_LABEL = 200, TRAINING_LABEL_SIZE };

/* The name that a record's "label" stands for, without blanks around it. */
bool training_label_name(char name[TRAINING_LABEL_SIZE], const json_t *value, struct error *err);

/* Adds `truncated` to a report, if any program was. Returns whether it could. */
bool training_report_truncated(json_t *report, const struct training *t);

/* A new array, or NULL. */
json_t *training_label_names(const struct training *t);

/* The rest is in training_loop.c. This logs progress now and then, and fails once told to stop. */
struct pass_callback training_progress(struct training *t);

/* Sets the identity: the data and the hyperparameters, and the command's `own`, which it takes. */
bool training_identify(struct training *t, json_t *own, struct error *err);

/* Gives the trainer its checkpoint, unless there is none, --overwrite, or other data. */
bool training_resume(struct training *t, struct error *err);

struct training_loop {
    struct example_iterator validation;
    bool validates_start;                                   /* which may then remain the best */
    bool (*publish)(struct training *t, struct error *err); /* writes the best weights */
    bool publishes_early;                                   /* and not only at the end */
};

/* Trains to the end, with validations and checkpoints, and publishes. Returns a report. */
json_t *training_run(struct training *t, const struct training_loop *loop, struct error *err);
