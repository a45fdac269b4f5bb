/* What pretrain, finetune and evaluate share: their flags, and how they start and end. */
#pragma once

#include "command.h"
#include "inputs.h"
#include "model_choice.h"
#include "syzencoder/results/output_lock.h"
#include "syzencoder/train/job.h"

extern struct training_flags {
    struct training_job job;
    struct service_settings service; /* only for the model's name and revision */
} training_flags;

extern const struct option_spec training_run_options[];
extern const struct option_spec training_hyperparameter_options[];

/* clang-format off */
#define TRAINING_FIELD(member) offsetof(struct training_flags, job.member)
#define HYPERPARAMETER(member) TRAINING_FIELD(hyperparameters.member)

#define TRAINING_RUN_GROUP {"Running", training_run_options, &training_flags}
#define TRAINING_HYPERPARAMETER_GROUP {"Recipe", training_hyperparameter_options, &training_flags}
#define TRAINING_MODEL_GROUP {"Model", model_choice_options, &training_flags.service}
/* clang-format on */

#define TRAINING_INPUT_HELP INPUTS_HELP "A bad program ends the run before it starts.\n"

/*
 * Locks any output, and gives the job its inputs and its model. Without --model or a classifier
 * that names one, that is `usual_model`, which may be NULL for none.
 */
bool training_open(struct operands inputs, const char *usual_model, bool output_is_folder,
                   struct error *err);

/* Follows training_open(), after a failure too. Takes and prints `report`, unless it is NULL. */
enum outcome training_close(json_t *report, struct error *err);
