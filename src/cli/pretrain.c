#include "training.h"

#define SHAPE_FIELD(member) offsetof(struct new_model, member)

static struct new_model shape;

/* The model is no variable here: one that is set for serving must not decide what is trained. */
static const struct option_spec specs[] = {
    {"output", OPTION_TEXT, TRAINING_FIELD(to.path), "DIR", .help = "The model folder to write.",
     .letter = 'o', .flag_only = true},
    {"overwrite", OPTION_SWITCH, TRAINING_FIELD(to.overwrite),
     .help = "Start again, and replace the model in DIR.", .flag_only = true},
    {"model", OPTION_TEXT, TRAINING_FIELD(service.model), "MODEL",
     .help = "A folder, a hub name or mini to go on from. Without it, the model is a new one.",
     .flag_only = true},
    {"revision", OPTION_TEXT, TRAINING_FIELD(service.revision), "REVISION",
     .help = "Its branch, tag or commit on the hub.", .flag_only = true},
    {"epochs", OPTION_REAL, TRAINING_FIELD(recipe.epochs), "N", "3",
     "Passes over the programs; 0 writes the model as it starts.", .maximum = 1e6,
     .flag_only = true},
    {0},
};

static const struct option_spec shape_specs[] = {
    {"tokenizer", OPTION_TEXT, SHAPE_FIELD(tokenizer), "FILE",
     .help = "A tokenizer.json, or its folder. Without it, the one in DIR, or else mini's.",
     .flag_only = true},
    {"layers", OPTION_COUNT, SHAPE_FIELD(layers), "N", .help = "Layers; 4 without it.",
     .maximum = 1024, .flag_only = true},
    {"hidden", OPTION_COUNT, SHAPE_FIELD(hidden), "N",
     .help = "The width of a vector; 128 without it.", .maximum = 1 << 15, .flag_only = true},
    {"heads", OPTION_COUNT, SHAPE_FIELD(heads), "N",
     .help = "Heads of attention; without it, one for each 32 of the width.", .maximum = 1024,
     .flag_only = true},
    {"intermediate", OPTION_COUNT, SHAPE_FIELD(intermediate), "N",
     .help = "The width inside a layer; without it, three times the other.", .maximum = 1 << 17,
     .flag_only = true},
    {0},
};

static json_t *work(const struct service *service, struct error *err)
{
    const struct training_settings *s = &training_settings;

    return pretrain(&s->run, s->recipe, &s->to, service ? service->model : NULL,
                    service ? service->folder : NULL, &shape, err);
}

static enum outcome run(struct operands inputs, struct error *err)
{
    bool continued = training_settings.service.model != NULL;

    if (!training_settings.to.path)
        error_set(err, ERROR_INVALID, "expected -o DIR");
    else if (continued &&
             (shape.tokenizer || shape.layers || shape.hidden || shape.heads || shape.intermediate))
        error_set(err, ERROR_INVALID, "a --model keeps its own tokenizer and shape");
    else
        return training_run(work, continued, inputs, err);
    return OUTCOME_MISUSED;
}

const struct command pretrain_command = {
    .name = "pretrain",
    .operands = "INPUT... -o DIR",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Train a model to fill in masked tokens",
    .details = "Trains a new model, or goes on from --model, and keeps the weights with the best\n"
               "validation loss in DIR. After a stop or a kill, the same command resumes.\n"
               "A new model has 512 positions, or --max-tokens if that is more.\n"
               "\n" TRAINING_INPUT_HELP,
    .options = {{"Flags", specs, &training_settings},
                {"A new model", shape_specs, &shape},
                TRAINING_RECIPE_GROUP,
                TRAINING_RUN_GROUP},
    .run = run,
};
