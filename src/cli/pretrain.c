#include "model_folder.h"
#include "training.h"

#include "syzencoder/base/log.h"

#include <math.h>
#include <unistd.h>

#define SHAPE_FIELD(member) offsetof(struct new_model, member)

enum { MOST_VALIDATION_BATCHES = 200 };

static const char *const objective_names[] = {"mlm", "coverage", NULL};
static const double usual_epochs[] = {[OBJECTIVE_MLM] = 3, [OBJECTIVE_COVERAGE] = 20};

static struct goal {
    enum model_objective objective;
    enum tristate canonical;
    size_t fewest_programs;
    double vector_weight;
} goal;

static struct new_model shape;
static struct coverage_set coverage;
static struct model_folder folder;
static char run_id[DIGEST_HEX_SIZE]; /* marks the finished model as this run's */

/* --model is a flag only: a variable that is set for serving must not decide what is trained. */
static const struct option_spec specs[] = {
    {"output", OPTION_TEXT, TRAINING_FIELD(output), "DIR", .help = "The model folder to write.",
     .letter = 'o', .flag_only = true},
    {"overwrite", OPTION_SWITCH, TRAINING_FIELD(overwrite),
     .help = "Start again, and replace the model in DIR.", .flag_only = true},
    {"model", OPTION_TEXT, TRAINING_FIELD(service.model), "MODEL",
     .help =
         "A folder, a hub name, mini or scout to go on from. Without it, the model is a new one.",
     .flag_only = true},
    {"revision", OPTION_TEXT, TRAINING_FIELD(service.revision), "REVISION",
     .help = "Its branch, tag or commit on the hub.", .flag_only = true},
    {"epochs", OPTION_REAL, HYPERPARAMETER(epochs), "N",
     .help = "Passes over the programs; 0 writes the model as it starts. Without it, 3, or 20 for "
             "coverage.",
     .maximum = 1e6, .flag_only = true, .optional = true},
    {0},
};

static const struct option_spec goal_specs[] = {
    {"objective", OPTION_CHOICE, offsetof(struct goal, objective), "NAME", "mlm",
     "What to predict: masked tokens, or the kernel functions that each call reaches.",
     .choices = objective_names, .flag_only = true},
    SERVICE_CANONICAL_OPTION(offsetof(struct goal, canonical)),
    {"min-programs", OPTION_COUNT, offsetof(struct goal, fewest_programs), "N", "5",
     "For coverage: how many programs must reach a function for it to be predicted.", .minimum = 1,
     .maximum = 1e12, .flag_only = true},
    {"vector-weight", OPTION_REAL, offsetof(struct goal, vector_weight), "WEIGHT", "2",
     "For coverage: more makes near vectors share more coverage, and less favours the prediction "
     "of single functions.",
     .maximum = 1e6, .flag_only = true},
    {0},
};

static const struct option_spec shape_specs[] = {
    {"tokenizer", OPTION_TEXT, SHAPE_FIELD(tokenizer), "FILE",
     .help = "A tokenizer.json, or its folder. Without it, the one in DIR, or else mini's, or "
             "scout's for coverage.",
     .flag_only = true},
    {"layers", OPTION_COUNT, SHAPE_FIELD(layers), "N",
     .help = "Layers; without it, 4, or 2 for coverage.", .maximum = 1024, .flag_only = true},
    {"hidden", OPTION_COUNT, SHAPE_FIELD(hidden), "N",
     .help = "The width of a vector; 128 without it.", .maximum = 1 << 15, .flag_only = true},
    {"heads", OPTION_COUNT, SHAPE_FIELD(heads), "N",
     .help = "Heads of attention; without it, one for each 32 of the width.", .maximum = 1024,
     .flag_only = true},
    {"intermediate", OPTION_COUNT, SHAPE_FIELD(intermediate), "N",
     .help = "The width inside a layer; without it, three times the other, or twice for coverage.",
     .maximum = 1 << 17, .flag_only = true},
    {0},
};

static json_t *digest_text(const struct buffer *text)
{
    struct digest digest = digest_of(text->data, text->size);
    char hex[DIGEST_HEX_SIZE];

    digest_to_hex(hex, &digest);
    return json_string(hex);
}

static bool plan_masked_lm(struct training *t, struct error *err)
{
    struct hyperparameters *h = &training_settings.hyperparameters;

    if (!training_read(t, folder.tokenizer, folder.config.max_tokens, false, err) ||
        !split_init(&t->split, &t->dataset, h->validation, err))
        return false;
    masked_lm_defaults(h, &folder.config, !t->model, t->split.training.count);
    return true;
}

static bool plan_coverage(struct training *t, struct error *err)
{
    struct hyperparameters *h = &training_settings.hyperparameters;

    t->coverage = &coverage;
    coverage.copies.seed = h->seed;
    if (!training_read(t, folder.tokenizer, folder.config.max_tokens, false, err) ||
        !coverage_set_finish(&coverage, &t->dataset, &t->split, goal.fewest_programs, h->validation,
                             err))
        return false;
    if (coverage.cut > 0)
        log_warning("%zu programs have more than %zu tokens, and lose their first calls",
                    coverage.cut, t->device->training_tokens);
    log_info("predicting %zu of %zu functions from %zu distinct examples", coverage.function_count,
             coverage.table.count, t->split.training.count);
    coverage_defaults(h, &folder.config, !t->model, t->split.training.count);
    return true;
}

/* Settles the model's shape, the data and the identity, and writes nothing. */
static bool plan_run(struct training *t, struct error *err)
{
    struct training_settings *s = &training_settings;

    folder = (struct model_folder){s->output, goal.objective, .canonical = goal.canonical};

    bool planned = t->model ? model_folder_plan_like(&folder, t->model_folder, err)
                            : model_folder_plan_new(&folder, &shape, s->max_tokens, err);
    t->form = folder.config.form;
    if (!planned || !training_open_device(t, &folder.config, err) ||
        !(goal.objective == OBJECTIVE_COVERAGE ? plan_coverage(t, err) : plan_masked_lm(t, err)))
        return false;
    t->checkpoint = memory_format(err, "%s/pretrain.checkpoint", folder.path);

    const char *fingerprint = t->model ? model_fingerprint(t->model, err) : "";
    return t->checkpoint && fingerprint &&
           training_identify(
               t,
               json_pack(t->coverage ? "{ss so so sI sf}" : "{ss so so}", "--model", fingerprint,
                         "tokenizer", digest_text(&folder.texts[TEXT_TOKENIZER]), "shape",
                         digest_text(&folder.texts[TEXT_CONFIG]), "--min-programs",
                         (json_int_t)goal.fewest_programs, "--vector-weight", goal.vector_weight),
               err);
}

static bool make_trainer(struct training *t, struct error *err)
{
    struct trainer_args args = {t->device, t->model, training_settings.hyperparameters,
                                training_progress(t)};

    if (t->coverage) {
        struct coverage_args own = {t->coverage, subset_examples(t->split.training),
                                    goal.vector_weight};

        t->trainer = trainer_new_coverage(&args, &own, err);
        return t->trainer != NULL;
    }
    if (t->model && !model_has_mlm_head(t->model))
        log_info(
            "%s has no head for masked tokens that shares its embeddings, so it gets a new one",
            t->model->name);
    t->trainer = trainer_new_masked_lm(&args, folder.tokenizer, dataset_examples(&t->dataset), err);
    return t->trainer != NULL;
}

static bool publish_model(struct training *t, struct error *err)
{
    return model_folder_publish(
        &folder, t->trainer, trainer_is_finished(t->trainer) ? run_id : NULL,
        t->coverage ? coverage_set_metadata(t->coverage) : json_object(), err);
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
    if (!make_trainer(t, err) || !training_resume(t, err))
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

    training_settings.output_is_folder = true;
    if (isnan(training_settings.hyperparameters.epochs))
        training_settings.hyperparameters.epochs = usual_epochs[goal.objective];
    if (!training_settings.output)
        error_set(err, ERROR_INVALID, "expected -o DIR");
    else if (continued &&
             (shape.tokenizer || shape.layers || shape.hidden || shape.heads || shape.intermediate))
        error_set(err, ERROR_INVALID, "a --model keeps its own tokenizer and shape");
    else if (goal.objective == OBJECTIVE_COVERAGE && goal.canonical == TRISTATE_FALSE)
        error_set(err, ERROR_INVALID, "coverage is learnt in the form calls-1, and never as text");
    else
        outcome = training_main(pretrain, continued, inputs, err);
    coverage_set_release(&coverage);
    model_folder_release(&folder);
    return outcome;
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
    .options = {{"Flags", specs, &training_settings},
                {"Objective", goal_specs, &goal},
                {"A new model", shape_specs, &shape},
                TRAINING_HYPERPARAMETER_GROUP,
                INPUTS_GROUP,
                TRAINING_RUN_GROUP},
    .run = run,
};
