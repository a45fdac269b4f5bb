#include "training.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static struct depth {
    char *text;
    size_t layers;
} depth;

static const struct option_spec specs[] = {
    {"output", OPTION_TEXT, TRAINING_FIELD(to.path), "FILE",
     .help = "The classifier to write. One that is there is replaced at the end, atomically.",
     .letter = 'o', .flag_only = true},
    {"overwrite", OPTION_SWITCH, TRAINING_FIELD(to.overwrite),
     .help = "Start again, whatever a stopped run left.", .flag_only = true},
    {"classifier", OPTION_TEXT, TRAINING_FIELD(classifier), "FILE",
     .help = "An earlier classifier to go on from. It may be the output.", .flag_only = true},
    {"epochs", OPTION_REAL, TRAINING_FIELD(recipe.epochs), "N",
     .help = "Passes over the programs. Without it, as many as suit the model and the data.",
     .maximum = 1e6, .flag_only = true},
    {"patience", OPTION_COUNT, TRAINING_FIELD(recipe.patience), "N", "8",
     "Stop after this many validations without progress; 0 never does.", .maximum = 1e9,
     .flag_only = true},
    {0},
};

static const struct option_spec depth_specs[] = {
    {"layers", OPTION_TEXT, offsetof(struct depth, text), "N",
     .help = "How many of the top layers learn, from 0, or 'all' for the embeddings too. Without "
             "it, all of a small model and 2 of a large one.",
     .flag_only = true},
    {0},
};

static bool read_depth(struct error *err)
{
    char *end;

    if (!depth.text || strcmp(depth.text, "all") == 0) {
        depth.layers = depth.text ? LAYERS_AND_EMBEDDINGS : LAYERS_BY_SIZE;
        return true;
    }
    depth.layers = strtoul(depth.text, &end, 10);
    return (isdigit((unsigned char)*depth.text) && !*end && depth.layers < LAYERS_AND_EMBEDDINGS) ||
           error_set(err, ERROR_INVALID, "--layers: expected a whole number or all, not '%s'",
                     depth.text);
}

static json_t *work(const struct service *service, struct error *err)
{
    const struct training_settings *s = &training_settings;

    return finetune(&s->run, s->recipe, &s->to, service->model, s->classifier, depth.layers, err);
}

static enum outcome run(struct operands inputs, struct error *err)
{
    if (!training_settings.to.path) {
        error_set(err, ERROR_INVALID, "expected -o NAME.safetensors");
        return OUTCOME_MISUSED;
    }
    return read_depth(err) ? training_run(work, true, inputs, err) : OUTCOME_MISUSED;
}

const struct command finetune_command = {
    .name = "finetune",
    .operands = "LABELLED.jsonl... -o NAME.safetensors",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Train a classifier on labelled programs",
    .details =
        "Trains a classifier from JSON Lines of {\"program\", \"label\"}, where a label is a\n"
        "whole number or a name, and keeps the weights with the best validation macro-F1.\n"
        "A bad line ends the run before it starts. After a stop or a kill, the same\n"
        "command resumes.\n",
    .options = {{"Flags", specs, &training_settings},
                {"Depth", depth_specs, &depth},
                TRAINING_MODEL_GROUP,
                TRAINING_RECIPE_GROUP,
                TRAINING_RUN_GROUP},
    .run = run,
};
