#include "results.h"

static const struct option_spec specs[] = {
    {"classifier", OPTION_TEXT, SESSION_FIELD(classifier), "FILE",
     .help = "The classifier's .safetensors file."},
    SESSION_OVERFLOW_OPTION,
    {0},
};

static enum outcome classify(struct operands operands, struct error *err)
{
    if (!session_settings.classifier) {
        error_set(err, ERROR_INVALID, "expected --classifier FILE");
        return OUTCOME_MISUSED;
    }
    return session_run(QUERY_CLASSIFY, results_save_plain, operands, err);
}

const struct command classify_command = {
    .name = "classify",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Label programs with a classifier",
    .details = "Prints a JSON line for each program: its id, and what /v1/classify answers.\n"
               "\n" SESSION_INPUT_HELP,
    .options = {{"Flags", specs, &session_settings},
                SESSION_READING_GROUP,
                SESSION_OUTPUT_GROUP,
                SESSION_MODEL_GROUP,
                SESSION_COMPUTE_GROUP,
                SESSION_LIMIT_GROUP},
    .run = classify,
};
