/* A command is one file that defines one of these, and a row in main.c. */
#pragma once

#include "syzencoder/base/options.h"

/* These are the exit statuses. */
enum outcome { OUTCOME_DONE, OUTCOME_FAILED, OUTCOME_MISUSED };

enum { COMMAND_MOST_GROUPS = 10 };

struct command {
    const char *name;
    const char *operands; /* as the help shows them */
    size_t fewest_operands, most_operands;
    const char *summary; /* for the list of commands */
    const char *details; /* whole lines of up to 80 columns */
    struct option_group options[COMMAND_MOST_GROUPS];

    /* Runs with the options filled in. Sets `err` unless it is done. */
    enum outcome (*run)(struct operands operands, struct error *err);
};

extern const struct command attribute_command;
extern const struct command classify_command;
extern const struct command coverage_command;
extern const struct command cluster_command;
extern const struct command embed_command;
extern const struct command similar_command;
extern const struct command targets_command;
extern const struct command select_command;
extern const struct command focus_command;
extern const struct command tokenize_command;
extern const struct command train_tokenizer_command;
extern const struct command pretrain_command;
extern const struct command finetune_command;
extern const struct command evaluate_command;
extern const struct command submit_command;
extern const struct command classifiers_command;
extern const struct command delete_command;
extern const struct command ping_command;
extern const struct command pull_command;
