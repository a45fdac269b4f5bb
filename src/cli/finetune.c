#include "training.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define AT(member) offsetof(struct finetune_flags, member)

static struct finetune_flags {
    enum { KIND_AUTO, KIND_POOLED, KIND_REACH } kind;
    char *layers;           /* NULL without the flag */
    char *targets, *labels; /* lists, with commas between */
    struct reach_args reach;
} flags;

static const char *const kind_choices[] = {"auto", "pooled", "reach", NULL};

static const struct option_spec specs[] = {
    {"output", OPTION_TEXT, TRAINING_FIELD(output), "FILE",
     .help = "Write the classifier here, replacing an earlier one.", .letter = 'o',
     .flag_only = true},
    {"overwrite", OPTION_SWITCH, TRAINING_FIELD(overwrite),
     .help = "Discard a stopped run, and replace FILE even if the result has not beaten guessing.",
     .flag_only = true},
    SERVICE_CANONICAL_OPTION(TRAINING_FIELD(canonical)),
    {0},
};

static const struct option_spec kind_specs[] = {
    {"kind", OPTION_CHOICE, AT(kind), "KIND", "auto",
     "Train this kind of classifier. auto is reach with --reach or a model like scout.",
     .choices = kind_choices, .flag_only = true},
    {0},
};

static const struct option_spec reach_specs[] = {
    {"reach", OPTION_TEXT, AT(targets), "F[,F...]",
     .help = "Predict whether programs reach these waypoints, with the target last. The default "
             "model is then scout.",
     .flag_only = true},
    {"labels", OPTION_TEXT, AT(labels), "L,L[,L...]",
     .help = "Order other labels from the shallowest to the deepest.", .flag_only = true},
    {"recall", OPTION_REAL, AT(reach.recall), "SHARE", "0.9",
     "Set skip to let through this share of the positives.", .minimum = 0.01, .maximum = 1,
     .flag_only = true},
    {"no-encoder", OPTION_SWITCH, AT(reach.no_encoder),
     .help = "Learn from the calls' parsed features alone, without the model.", .flag_only = true},
    {"no-call-labels", OPTION_SWITCH, AT(reach.no_call_labels),
     .help = "Ignore which call reached a waypoint.", .flag_only = true},
    {0},
};

static const struct option_spec pooled_specs[] = {
    {"classifier", OPTION_TEXT, TRAINING_FIELD(classifier), "FILE",
     .help = "Continue from this classifier, which may be the output.", .flag_only = true},
    {"epochs", OPTION_REAL, HYPERPARAMETER(epochs), "N", .help = "Make N passes over the programs.",
     .maximum = 1e6, .flag_only = true},
    {"patience", OPTION_COUNT, HYPERPARAMETER(patience), "N", "8",
     "Stop after N validations without progress, or never with 0.", .maximum = 1e9,
     .flag_only = true},
    {0},
};

static const struct option_spec depth_specs[] = {
    {"layers", OPTION_TEXT, AT(layers), "N",
     .help = "Train the top N layers, or all. The default is all of a small model, and 2 of a "
             "large one.",
     .flag_only = true},
    {0},
};

static bool read_layers(size_t *layers, struct error *err)
{
    char *end;

    *layers = flags.layers ? TRAIN_ALL_LAYERS : TRAIN_USUAL_LAYERS;
    if (!flags.layers || strcmp(flags.layers, "all") == 0)
        return true;
    *layers = strtoul(flags.layers, &end, 10);
    return (isdigit((unsigned char)*flags.layers) && !*end && *layers < TRAIN_ALL_LAYERS) ||
           error_set(err, ERROR_INVALID, "--layers: expected a whole number or all, not '%s'",
                     flags.layers);
}

/* Fails if a flag was given that is for the other kind. */
static bool check_flags(struct operands inputs, bool reach, struct error *err)
{
    const struct option_spec *const pooled_tables[] = {pooled_specs, depth_specs,
                                                       training_hyperparameter_options};
    const char *flag = reach ? NULL : operands_find_flag(inputs, reach_specs);

    for (size_t i = 0; reach && !flag && i < COUNT_OF(pooled_tables); i++)
        flag = operands_find_flag(inputs, pooled_tables[i]);
    if (reach && !flag && training_flags.job.max_tokens > 0)
        flag = "max-tokens";
    if (reach && !flag && training_flags.job.canonical == TRISTATE_FALSE)
        flag = "canonical=false";
    return !flag || error_set(err, ERROR_INVALID, "--%s is only for a classifier of --kind %s",
                              flag, kind_choices[reach ? KIND_POOLED : KIND_REACH]);
}

static enum outcome finetune(struct operands inputs, struct reach_examples *examples, size_t layers,
                             struct error *err)
{
    const struct training_job *job = &training_flags.job;
    bool reach = flags.kind == KIND_AUTO ? flags.targets || flags.labels : flags.kind == KIND_REACH;

    inputs_filter.manager.coverage = MANAGER_COVERAGE_NEEDED;
    if (!training_open(inputs, reach ? "scout" : HUB_DEFAULT_MODEL, false, err))
        return training_close(NULL, err);
    if (flags.kind == KIND_AUTO && job->model->config.form == FORM_CALLS && !job->classifier &&
        job->canonical != TRISTATE_FALSE)
        reach = true;
    if (!check_flags(inputs, reach, err)) {
        training_close(NULL, err);
        return OUTCOME_MISUSED;
    }
    return training_close(reach ? train_reach_classifier(job, examples, flags.reach, err)
                                : train_pooled_classifier(job, layers, err),
                          err);
}

static enum outcome run(struct operands inputs, struct error *err)
{
    struct reach_examples examples = {0};
    enum outcome outcome = OUTCOME_MISUSED;
    size_t layers;

    if (!training_flags.job.output)
        error_set(err, ERROR_INVALID, "expected -o NAME.safetensors");
    else if (read_layers(&layers, err) &&
             reach_examples_name(&examples, flags.targets, flags.labels, err))
        outcome = finetune(inputs, &examples, layers, err);
    reach_examples_release(&examples);
    return outcome;
}

const struct command finetune_command = {
    .name = "finetune",
    .operands = "INPUT... -o NAME.safetensors",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Train a classifier on coverage or labels",
    .details =
        "With --reach, learns from JSON Lines with coverage, oldest first, which programs\n"
        "reach a kernel function. Such a classifier scores every call, takes seconds, and\n"
        "is calibrated and measured on later programs than those that it learnt from.\n"
        "A running manager's http:// address stands for its corpus, with coverage.\n"
        "\n"
        "Otherwise each line has a \"program\" and a \"label\", a whole number or a name. A\n"
        "pooled classifier keeps the weights with the best validation macro-F1, and after\n"
        "a stop or a kill the same command resumes. A bad line ends any run at once.\n",
    .options = {{"Flags", specs, &training_flags},
                {"Kind", kind_specs, &flags},
                {"Kind reach", reach_specs, &flags},
                {"Kind pooled", pooled_specs, &training_flags},
                {"Depth", depth_specs, &flags},
                TRAINING_HYPERPARAMETER_GROUP,
                INPUTS_GROUP,
                TRAINING_MODEL_GROUP,
                TRAINING_RUN_GROUP},
    .run = run,
};
