/* What pretrain, finetune and evaluate share: their flags, the model, and printing the report. */
#pragma once

#include "command.h"
#include "syzencoder/service/service.h"
#include "syzencoder/train/train.h"

struct training_settings {
    struct service_settings service; /* only for its model */
    struct run run;
    struct recipe recipe;
    struct destination to;
    char *classifier;
};

extern struct training_settings training_settings;

extern const struct option_spec training_run_options[];
extern const struct option_spec training_recipe_options[];

/* clang-format off */
#define TRAINING_FIELD(member) offsetof(struct training_settings, member)

#define TRAINING_RUN_GROUP    {"Running", training_run_options, &training_settings}
#define TRAINING_RECIPE_GROUP {"Recipe", training_recipe_options, &training_settings}
#define TRAINING_MODEL_GROUP  {"Model", service_model_options, &training_settings.service}
/* clang-format on */

#define TRAINING_INPUT_HELP                                                                        \
    "An INPUT is a program, a folder, a corpus.db, an execution log, JSON Lines with\n"            \
    "\"program\", any of those files gzipped, or - for standard input. A bad program\n"            \
    "ends the run before it starts.\n"

/* `service` has only its model open, and is NULL if none was wanted. */
typedef json_t *training_work(const struct service *service, struct error *err);

enum outcome training_run(training_work *work, bool with_model, struct operands inputs,
                          struct error *err);
