#include "reach.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ALL_LAYERS (SIZE_MAX - 1)

static struct depth {
    char *text;    /* NULL without the flag */
    size_t layers; /* or ALL_LAYERS */
} depth;

static enum kind_choice { KIND_AUTO, KIND_POOLED, KIND_REACH } kind;

static const char *const kind_choices[] = {"auto", "pooled", "reach", NULL};

static const struct option_spec specs[] = {
    {"output", OPTION_TEXT, TRAINING_FIELD(output), "FILE",
     .help = "The classifier to write. One that is there is replaced at the end, atomically.",
     .letter = 'o', .flag_only = true},
    {"overwrite", OPTION_SWITCH, TRAINING_FIELD(overwrite),
     .help = "Start again, whatever a stopped run left.", .flag_only = true},
    SERVICE_CANONICAL_OPTION(TRAINING_FIELD(canonical)),
    {0},
};

static const struct option_spec kind_specs[] = {
    {"kind", OPTION_CHOICE, 0, "KIND", "auto",
     "reach scores each call, and pooled the mean vector. auto is reach with --reach or for a "
     "model of the form calls-1, such as scout.",
     .choices = kind_choices, .flag_only = true},
    {0},
};

static const struct option_spec pooled_specs[] = {
    {"classifier", OPTION_TEXT, TRAINING_FIELD(classifier), "FILE",
     .help = "An earlier classifier to go on from. It may be the output.", .flag_only = true},
    {"epochs", OPTION_REAL, HYPERPARAMETER(epochs), "N",
     .help = "Passes over the programs. Without it, as many as suit the model and the data.",
     .maximum = 1e6, .flag_only = true},
    {"patience", OPTION_COUNT, HYPERPARAMETER(patience), "N", "8",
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
        depth.layers = ALL_LAYERS;
        return true;
    }
    depth.layers = strtoul(depth.text, &end, 10);
    return (isdigit((unsigned char)*depth.text) && !*end && depth.layers < ALL_LAYERS) ||
           error_set(err, ERROR_INVALID, "--layers: expected a whole number or all, not '%s'",
                     depth.text);
}

static bool choose_first_trainable(size_t *index, const struct training *t, struct error *err)
{
    const struct model_config *config = &t->model->config;

    /* The cache of frozen layers holds one sequence for each program. */
    if (t->form == FORM_CALLS && depth.layers != ALL_LAYERS)
        return error_set(err, ERROR_INVALID, "--layers must be all for the form calls-1");
    if (!depth.text && t->form != FORM_CALLS)
        *index = classification_first_trainable(config);
    else if (depth.layers == ALL_LAYERS)
        *index = 0;
    else if (depth.layers <= config->layers)
        *index = config->layers + 1 - depth.layers;
    else
        return error_set(err, ERROR_INVALID, "--layers is %zu, but the model has %zu", depth.layers,
                         config->layers);
    return true;
}

/* The output is replaced without asking, so a slip must not aim it at another kind of file. */
static bool check_output(const char *path, struct error *err)
{
    return training_settings.overwrite || access(path, F_OK) != 0 || is_classifier_file(path) ||
           error_set(err, ERROR_INVALID,
                     "%s is there and is not a classifier; --overwrite replaces it", path);
}

static bool continues_in_place(void)
{
    struct stat earlier, output;

    return training_settings.classifier && stat(training_settings.classifier, &earlier) == 0 &&
           stat(training_settings.output, &output) == 0 && earlier.st_dev == output.st_dev &&
           earlier.st_ino == output.st_ino;
}

/* New labels in place of all the earlier classifier's are most likely its own, under other names.
 */
static bool check_inherited_labels(const struct training *t, struct error *err)
{
    const struct labels *labels = &t->labels;
    size_t missing = 0;

    for (size_t i = 0; i < labels->inherited; i++)
        missing += t->census.counts[i] == 0;
    if (missing == labels->inherited)
        return error_set(err, ERROR_INVALID,
                         "no program has the classifier's label \"%s\", and \"%s\" is new to it: "
                         "spell the labels as it does, or train afresh without --classifier",
                         labels->list[0].name, labels->list[labels->inherited].name);
    for (size_t i = 0; i < labels->count; i++) {
        if (i >= labels->inherited)
            log_info("adding the label \"%s\"", labels->list[i].name);
        else if (t->census.counts[i] == 0)
            log_warning("no program has the label \"%s\", so training unlearns it, and validation "
                        "cannot see that",
                        labels->list[i].name);
    }
    return true;
}

static bool check_labels(const struct training *t, struct error *err)
{
    enum { FEW_LABELS = 20 };
    size_t used = census_labels_in_use(&t->census);

    if (used < 2)
        return error_set(err, ERROR_INVALID,
                         "every program has the label \"%s\", and a classifier needs two",
                         t->labels.list[t->dataset.examples[0].label].name);
    if (used > FEW_LABELS && 2 * used > t->programs)
        return error_set(err, ERROR_INVALID,
                         "%zu labels for %zu programs are too many to learn: is \"label\" an id "
                         "or a score?",
                         used, t->programs);
    return !t->classifier || check_inherited_labels(t, err);
}

/* Even with --validation 0, something must decide whether the earlier classifier is replaced. */
static bool split_examples(struct training *t, struct error *err)
{
    struct split *split = &t->split;
    double share = training_settings.hyperparameters.validation;
    bool named[HEAD_MOST_CLASSES] = {false};

    if (!split_init(split, &t->dataset, share, err))
        return false;

    size_t held_out = split->validation.count;
    if (share > 0 || continues_in_place())
        split_borrow(split, &t->dataset);
    for (size_t i = held_out; share > 0 && i < split->validation.count; i++) {
        size_t label = split->validation.examples[i]->label;

        if (!named[label])
            log_warning("the label \"%s\" has too few distinct programs to hold one out: it is "
                        "validated on what it trains on, and counts as 0 in the report's macro-F1",
                        t->labels.list[label].name);
        named[label] = true;
    }
    return true;
}

static bool read_examples(struct training *t, struct error *err)
{
    return training_open_device(t, &t->model->config, err) &&
           training_read(t, t->model->tokenizer, t->model->config.max_tokens, true, err) &&
           check_labels(t, err) && split_examples(t, err);
}

static bool make_trainer(struct training *t, size_t first_trainable, struct error *err)
{
    struct hyperparameters *h = &training_settings.hyperparameters;
    const struct model_config *config = &t->model->config;

    classification_defaults(h, config, first_trainable, t->split.training.count);
    if (first_trainable > 0) {
        t->frozen = frozen_cache_new(config, first_trainable - 1, err);
        if (!t->frozen)
            return false;
    }

    struct trainer_args args = {t->device, t->model, *h, training_progress(t)};
    struct classification_args own = {&t->labels, t->classifier, first_trainable,
                                      .frozen = t->frozen};
    t->trainer = trainer_new_classification(&args, &own, err);
    return t->trainer != NULL;
}

static bool identify(struct training *t, size_t first_trainable, struct error *err)
{
    const char *fingerprint = model_fingerprint(t->model, err);
    char none[DIGEST_HEX_SIZE];
    const char *earlier = t->classifier ? t->classifier->sha256 : none;

    if (!fingerprint)
        return false;
    digest_to_hex(none, &(struct digest){0});
    return training_identify(t,
                             json_pack("{ss ss sI so}", "--model", fingerprint, "--classifier",
                                       earlier, "--layers", (json_int_t)first_trainable, "labels",
                                       training_label_names(t)),
                             err);
}

/* All at once, so that the encoder is out of memory during training, and never in it on resuming.
 */
static bool compute_frozen(struct training *t, const char *path, struct error *err)
{
    struct example_iterator rest = dataset_examples(&t->dataset);

    if (training_settings.overwrite)
        unlink(path);
    if (!frozen_cache_open(t->frozen, path, &t->identity_digest, &rest, err))
        return false;
    if (examples_left(rest) == 0)
        return true;

    const struct encoder *encoder = training_load(t, err);
    log_info("computing the frozen layers for %zu programs into %s, which will take %.0f MB",
             examples_left(rest), path, (double)frozen_cache_size_with(t->frozen, rest) / 1e6);
    t->activity = "frozen layers: ";

    bool ok = encoder && frozen_cache_add(t->frozen, encoder, rest, training_progress(t), err);
    training_unload(t);
    return ok;
}

/* The macro-F1 of always predicting the commonest label. */
static double macro_f1_of_guessing(struct subset validation)
{
    size_t counts[HEAD_MOST_CLASSES] = {0}, labels = 0, commonest = 0;

    for (size_t i = 0; i < validation.count; i++) {
        size_t count = ++counts[validation.examples[i]->label];

        labels += count == 1;
        commonest = max_size(commonest, count);
    }
    return 2 * (double)commonest / (double)(commonest + validation.count) / (double)labels;
}

static bool publish_classifier(struct training *t, struct error *err)
{
    const struct trainer_state *state = trainer_state(t->trainer);
    struct head head = {.labels = t->labels.list, .label_count = t->labels.count};
    bool validated = state->validations > 0;

    if (validated && state->best_macro_f1 <= macro_f1_of_guessing(t->split.validation))
        log_warning("the classifier does no better than always predicting the commonest label");
    if (validated && t->classifier && state->best_step == 0) {
        log_warning("training did not better %s, whose weights are kept",
                    training_settings.classifier);
        if (continues_in_place())
            return true;
    }

    json_t *metadata = classifier_metadata(&head, t->model, t->form, t->max_tokens, err);

    file_sweep_beside(training_settings.output);
    return metadata && trainer_save_weights(t->trainer, training_settings.output, metadata, err);
}

static json_t *finetune_pooled(struct training *t, struct error *err)
{
    const char *output = training_settings.output;
    char *frozen_path = memory_format(err, "%s.frozen", output);
    size_t first_trainable = 0;

    t->checkpoint = memory_format(err, "%s.checkpoint", output);

    bool ready = frozen_path && t->checkpoint && choose_first_trainable(&first_trainable, t, err) &&
                 read_examples(t, err) && make_trainer(t, first_trainable, err) &&
                 identify(t, first_trainable, err) && training_resume(t, err) &&
                 (!t->frozen || compute_frozen(t, frozen_path, err));

    /* Publish only at the end: the output may be the earlier classifier, or be in service. */
    struct training_loop loop = {subset_examples(t->split.validation),
                                 .validates_start = t->classifier != NULL,
                                 .publish = publish_classifier};
    json_t *report = ready ? training_run(t, &loop, err) : NULL;
    if (report)
        unlink(frozen_path);
    free(frozen_path);
    return report;
}

/* Fails if a flag was given that is for the other kind. */
static bool check_flags(struct operands inputs, struct error *err)
{
    bool reach = kind == KIND_REACH;
    const struct option_spec *const pooled_tables[] = {pooled_specs, depth_specs,
                                                       training_hyperparameter_options};
    const char *flag = reach ? NULL : operands_find_flag(inputs, reach_options);

    for (size_t i = 0; reach && !flag && i < COUNT_OF(pooled_tables); i++)
        flag = operands_find_flag(inputs, pooled_tables[i]);
    if (reach && !flag && training_settings.max_tokens > 0)
        flag = "max-tokens";
    if (reach && !flag && training_settings.canonical == TRISTATE_FALSE)
        flag = "canonical=false";
    return !flag || error_set(err, ERROR_INVALID, "--%s is only for a classifier of --kind %s",
                              flag, kind_choices[reach ? KIND_POOLED : KIND_REACH]);
}

static json_t *finetune(struct training *t, struct error *err)
{
    if (kind == KIND_AUTO)
        kind = t->form == FORM_CALLS && !t->classifier ? KIND_REACH : KIND_POOLED;
    t->misused = !check_flags(t->inputs, err);
    if (t->misused || !check_output(training_settings.output, err))
        return NULL;
    if (t->classifier && t->classifier->kind != CLASSIFIER_POOLED) {
        error_set(err, ERROR_INVALID, "%s is of kind reach, which is always trained afresh",
                  training_settings.classifier);
        return NULL;
    }
    return kind == KIND_REACH ? reach_finetune(t, err) : finetune_pooled(t, err);
}

static enum outcome run(struct operands inputs, struct error *err)
{
    if (!training_settings.output) {
        error_set(err, ERROR_INVALID, "expected -o NAME.safetensors");
        return OUTCOME_MISUSED;
    }
    if (kind == KIND_AUTO && (reach_settings.targets || reach_settings.labels))
        kind = KIND_REACH;
    if (!read_depth(err) || !reach_check_settings(err))
        return OUTCOME_MISUSED;
    return training_main(finetune, true, inputs, err);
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
        "\n"
        "Otherwise each line has a \"program\" and a \"label\", a whole number or a name. A\n"
        "pooled classifier keeps the weights with the best validation macro-F1, and after\n"
        "a stop or a kill the same command resumes. A bad line ends any run at once.\n",
    .options = {{"Flags", specs, &training_settings},
                {"Kind", kind_specs, &kind},
                {"Kind reach", reach_options, &reach_settings},
                {"Kind pooled", pooled_specs, &training_settings},
                {"Depth", depth_specs, &depth},
                TRAINING_HYPERPARAMETER_GROUP,
                INPUTS_GROUP,
                TRAINING_MODEL_GROUP,
                TRAINING_RUN_GROUP},
    .run = run,
};
