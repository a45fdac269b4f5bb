#include "training.h"

#include <math.h>

#define GOAL(member) offsetof(struct pretraining, member)

static const char *const objective_names[] = {"mlm", "coverage", NULL};
static const double usual_epochs[] = {[OBJECTIVE_MLM] = 3, [OBJECTIVE_COVERAGE] = 20};

static struct pretraining goal;

/* --model is a flag only: a variable that is set for serving must not decide what is trained. */
static const struct option_spec specs[] = {
    {"output", OPTION_TEXT, TRAINING_FIELD(output), "DIR",
     .help = "Write the model to this folder.", .letter = 'o', .flag_only = true},
    {"overwrite", OPTION_SWITCH, TRAINING_FIELD(overwrite),
     .help = "Start again, and replace the model in DIR.", .flag_only = true},
    {"model", OPTION_TEXT, offsetof(struct training_flags, service.model), "MODEL",
     .help = "Continue from this model, in place of a new one.", .flag_only = true},
    {"revision", OPTION_TEXT, offsetof(struct training_flags, service.revision), "REVISION",
     .help = "Use this branch, tag or commit of it.", .flag_only = true},
    {"epochs", OPTION_REAL, HYPERPARAMETER(epochs), "N",
     .help = "Make N passes over the programs. The default is 3, or 20 for coverage.",
     .maximum = 1e6, .flag_only = true, .optional = true},
    SERVICE_CANONICAL_OPTION(TRAINING_FIELD(canonical)),
    {0},
};

static const struct option_spec goal_specs[] = {
    {"objective", OPTION_CHOICE, GOAL(objective), "NAME", "mlm",
     "Learn to predict masked tokens, or the functions that calls reach.",
     .choices = objective_names, .flag_only = true},
    {"min-programs", OPTION_COUNT, GOAL(fewest_programs), "N", "5",
     "For coverage, predict the functions that at least N programs reached.", .minimum = 1,
     .maximum = 1e12, .flag_only = true},
    {"vector-weight", OPTION_REAL, GOAL(vector_weight), "WEIGHT", "2",
     "For coverage, raise this to favour search over prediction.", .maximum = 1e6,
     .flag_only = true},
    {0},
};

static const struct option_spec shape_specs[] = {
    {"tokenizer", OPTION_TEXT, GOAL(shape.tokenizer), "FILE",
     .help = "Use this tokenizer.json. The default is the one in DIR, or else a bundled model's.",
     .flag_only = true},
    {"layers", OPTION_COUNT, GOAL(shape.layers), "N",
     .help = "Give a new model N layers. The default is 4, or 2 for coverage.", .maximum = 1024,
     .flag_only = true},
    {"hidden", OPTION_COUNT, GOAL(shape.hidden), "N",
     .help = "Make its vectors N wide. The default is 128.", .maximum = 1 << 15, .flag_only = true},
    {"heads", OPTION_COUNT, GOAL(shape.heads), "N",
     .help = "Give it N attention heads. The default is the width over 32.", .maximum = 1024,
     .flag_only = true},
    {"intermediate", OPTION_COUNT, GOAL(shape.intermediate), "N",
     .help = "Make its layers N wide inside. The default is three times the width, or twice for "
             "coverage.",
     .maximum = 1 << 17, .flag_only = true},
    {0},
};

static enum outcome run(struct operands inputs, struct error *err)
{
    struct training_job *job = &training_flags.job;
    const struct new_model *shape = &goal.shape;

    if (isnan(job->hyperparameters.epochs))
        job->hyperparameters.epochs = usual_epochs[goal.objective];
    if (goal.objective == OBJECTIVE_COVERAGE)
        inputs_filter.manager.coverage = MANAGER_COVERAGE_NEEDED;
    if (!job->output)
        error_set(err, ERROR_INVALID, "expected -o DIR");
    else if (training_flags.service.model && (shape->tokenizer || shape->layers || shape->hidden ||
                                              shape->heads || shape->intermediate))
        error_set(err, ERROR_INVALID, "a --model keeps its own tokenizer and shape");
    else if (goal.objective == OBJECTIVE_COVERAGE && job->canonical == TRISTATE_FALSE)
        error_set(err, ERROR_INVALID, "coverage is learnt in the form calls-1, and never as text");
    else
        return training_close(
            training_open(inputs, NULL, true, err) ? train_model(job, &goal, err) : NULL, err);
    return OUTCOME_MISUSED;
}

const struct command pretrain_command = {
    .name = "pretrain",
    .operands = "INPUT... -o DIR",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Train a model to predict masked tokens or coverage",
    .details = "Trains a new model, or goes on from --model, and keeps the weights with the best\n"
               "validation loss in DIR. After a stop or a kill, the same command resumes.\n"
               "A new model has 512 positions, or 32 for coverage, or --max-tokens if more.\n"
               "\n"
               "For coverage, each JSON line also needs \"call_functions\", \"functions\" or a\n"
               "manager's \"coverage\". Give them in the order they ran: the last are held out.\n"
               "\n" TRAINING_INPUT_HELP,
    .options = {{"Flags", specs, &training_flags},
                {"Objective", goal_specs, &goal},
                {"A new model", shape_specs, &goal},
                TRAINING_HYPERPARAMETER_GROUP,
                INPUTS_GROUP,
                TRAINING_RUN_GROUP},
    .run = run,
};
