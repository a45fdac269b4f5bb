#include "model_folder.h"
#include "training.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"

#include <unistd.h>

#define SHAPE_FIELD(member) offsetof(struct new_model, member)

enum { MOST_VALIDATION_BATCHES = 200 };

static struct new_model shape;
static struct model_folder folder;
static char run_id[DIGEST_HEX_SIZE]; /* marks the finished model as this run's */

/* --model is a flag only: a variable that is set for serving must not decide what is trained. */
static const struct option_spec specs[] = {
    {"output", OPTION_TEXT, TRAINING_FIELD(output), "DIR", .help = "The model folder to write.",
     .letter = 'o', .flag_only = true},
    {"overwrite", OPTION_SWITCH, TRAINING_FIELD(overwrite),
     .help = "Start again, and replace the model in DIR.", .flag_only = true},
    {"model", OPTION_TEXT, TRAINING_FIELD(service.model), "MODEL",
     .help = "A folder, a hub name or mini to go on from. Without it, the model is a new one.",
     .flag_only = true},
    {"revision", OPTION_TEXT, TRAINING_FIELD(service.revision), "REVISION",
     .help = "Its branch, tag or commit on the hub.", .flag_only = true},
    {"epochs", OPTION_REAL, HYPERPARAMETER(epochs), "N", "3",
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

static json_t *digest_text(const struct buffer *text)
{
    struct digest digest = digest_of(text->data, text->size);
    char hex[DIGEST_HEX_SIZE];

    digest_to_hex(hex, &digest);
    return json_string(hex);
}

/* Settles the model's shape, the data and the identity, and writes nothing. */
static bool plan_run(struct training *t, struct error *err)
{
    struct training_settings *s = &training_settings;
    bool planned = t->model ? model_folder_plan_like(&folder, s->output, t->model_folder, err)
                            : model_folder_plan_new(&folder, s->output, &shape, s->max_tokens, err);

    if (!planned || !training_open_device(t, &folder.config, err) ||
        !training_read(t, folder.tokenizer, folder.config.max_tokens, false, err) ||
        !split_init(&t->split, &t->dataset, s->hyperparameters.validation, err))
        return false;
    masked_lm_defaults(&s->hyperparameters, &folder.config, !t->model, t->split.training.count);
    t->checkpoint = memory_format(err, "%s/pretrain.checkpoint", folder.path);

    const char *fingerprint = t->model ? model_fingerprint(t->model, err) : "";
    return t->checkpoint && fingerprint &&
           training_identify(t,
                             json_pack("{ss so so}", "--model", fingerprint, "tokenizer",
                                       digest_text(&folder.texts[TEXT_TOKENIZER]), "shape",
                                       digest_text(&folder.texts[TEXT_CONFIG])),
                             err);
}

static bool make_trainer(struct training *t, struct error *err)
{
    struct trainer_args args = {t->device, t->model, training_settings.hyperparameters,
                                training_progress(t)};

    if (t->model && !model_has_mlm_head(t->model))
        log_info(
            "%s has no head for masked tokens that shares its embeddings, so it gets a new one",
            t->model->name);
    t->trainer = trainer_new_masked_lm(&args, folder.tokenizer, dataset_examples(&t->dataset), err);
    return t->trainer != NULL;
}

static bool publish_model(struct training *t, struct error *err)
{
    return model_folder_publish(&folder, t->trainer,
                                trainer_is_finished(t->trainer) ? run_id : NULL, err);
}

static json_t *pretrain(struct training *t, struct error *err)
{
    bool done = false;

    if (!plan_run(t, err))
        return NULL;
    digest_to_hex(run_id, &t->identity_digest);
    if (!training_settings.overwrite && access(t->checkpoint, F_OK) != 0 &&
        !model_folder_check_vacant(&folder, run_id, &done, err))
        return NULL;
    if (done) {
        log_info("%s already holds the result of this run", folder.path);
        return json_null();
    }
    if (!file_make_folders(folder.path, err) || !make_trainer(t, err) || !training_resume(t, err))
        return NULL;

    struct training_loop loop = {subset_examples(t->split.validation), .publish = publish_model,
                                 .publishes_early = true};
    loop.validation.end = min_size(
        loop.validation.end, MOST_VALIDATION_BATCHES * training_settings.hyperparameters.batch);
    return training_run(t, &loop, err);
}

static enum outcome run(struct operands inputs, struct error *err)
{
    bool continued = training_settings.service.model != NULL;
    enum outcome outcome = OUTCOME_MISUSED;

    if (!training_settings.output)
        error_set(err, ERROR_INVALID, "expected -o DIR");
    else if (continued &&
             (shape.tokenizer || shape.layers || shape.hidden || shape.heads || shape.intermediate))
        error_set(err, ERROR_INVALID, "a --model keeps its own tokenizer and shape");
    else
        outcome = training_main(pretrain, continued, inputs, err);
    model_folder_release(&folder);
    return outcome;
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
                TRAINING_HYPERPARAMETER_GROUP,
                INPUTS_GROUP,
                TRAINING_RUN_GROUP},
    .run = run,
};
