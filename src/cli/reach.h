/* What finetune and evaluate do for classifiers of kind reach. */
#pragma once

#include "training.h"

struct reach_settings {
    char *targets; /* these two are lists, with commas between */
    char *labels;
    double recall;
    bool no_encoder, no_call_labels;
};

extern struct reach_settings reach_settings;
extern const struct option_spec reach_options[];

/* Checks the lists, before any work. */
bool reach_check_settings(struct error *err);

training_work reach_finetune;

/* Judges `t->classifier`. Release `metrics`, which is for any kind, after a failure too. */
bool reach_judge(struct training *t, struct metrics *metrics, struct reach_metrics *own,
                 struct error *err);
