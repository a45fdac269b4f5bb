#include "training.h"

static const struct option_spec specs[] = {
    {"classifier", OPTION_TEXT, TRAINING_FIELD(classifier), "FILE",
     .help = "Measure this classifier on programs with labels or coverage.", .flag_only = true},
    SERVICE_CANONICAL_OPTION(TRAINING_FIELD(canonical)),
    {"precision", OPTION_CHOICE, TRAINING_FIELD(device.precision), "TYPE", "f32",
     "Compute in this number format. bf16 needs AMX or AVX512-BF16.", .choices = precision_names},
    {0},
};

static enum outcome run(struct operands inputs, struct error *err)
{
    inputs_filter.manager.coverage = MANAGER_COVERAGE_NEEDED;

    bool ok = training_open(inputs, HUB_DEFAULT_MODEL, false, err);

    return training_close(ok ? train_evaluate(&training_flags.job, err) : NULL, err);
}

const struct command evaluate_command = {
    .name = "evaluate",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Measure a model or a classifier",
    .details = "Prints a JSON object: the model's loss and perplexity on masked tokens, or a\n"
               "classifier's accuracy, macro_f1 and confusion_matrix, which has a row for each\n"
               "true label and a column for each predicted one. One of kind reach adds\n"
               "average_precision, and the share and recall of skip.\n"
               "\n" TRAINING_INPUT_HELP,
    .options = {{"Flags", specs, &training_flags},
                TRAINING_MODEL_GROUP,
                INPUTS_GROUP,
                TRAINING_RUN_GROUP},
    .run = run,
};
