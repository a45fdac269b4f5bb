/* The jobs that train a classifier, and the rule for when one replaces another. */
#include "run.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"

#include <math.h>
#include <unistd.h>

/* Small enough to train whole in minutes. */
static bool is_small(const struct model_config *config)
{
    return config->layers * config->hidden * (4 * config->hidden + 2 * config->intermediate) <=
           5000000;
}

static bool choose_first_trainable(size_t *index, const struct run *run, size_t layers,
                                   struct error *err)
{
    enum { SYZPILOT_LAYERS = 2 };
    const struct model_config *config = &run->job.model->config;

    if (layers == TRAIN_USUAL_LAYERS)
        layers = is_small(config) ? TRAIN_ALL_LAYERS : min_size(SYZPILOT_LAYERS, config->layers);
    if (layers == TRAIN_ALL_LAYERS)
        *index = 0;
    else if (layers <= config->layers)
        *index = config->layers + 1 - layers;
    else
        return error_set(err, ERROR_INVALID, "--layers is %zu, but the model has %zu", layers,
                         config->layers);
    return true;
}

/* The output is replaced without asking, so a slip must not aim it at another kind of file. */
static bool check_output(const struct training_job *job, struct error *err)
{
    return job->overwrite || access(job->output, F_OK) != 0 || is_classifier_file(job->output) ||
           error_set(err, ERROR_INVALID,
                     "%s is there and is not a classifier; --overwrite replaces it", job->output);
}

/* Before a classifier is written that has not beaten guessing on held-out programs. */
static bool check_nothing_is_lost(const struct training_job *job, struct error *err)
{
    return job->overwrite || access(job->output, F_OK) != 0 ||
           error_set(err, ERROR_INVALID,
                     "the new classifier has not beaten guessing on held-out programs, so %s is "
                     "kept; move it away, or --overwrite replaces it",
                     job->output);
}

static bool continues_in_place(const struct training_job *job)
{
    struct stat earlier, output;

    return job->classifier && stat(job->classifier, &earlier) == 0 &&
           stat(job->output, &output) == 0 && file_is_same(&earlier, &output);
}

/* Data with none of the earlier classifier's labels would only make it forget them. */
static bool check_inherited_labels(const struct run *run, struct error *err)
{
    const struct labels *labels = &run->labels;
    size_t missing = 0;

    for (size_t i = 0; i < labels->inherited; i++)
        missing += run->tally.counts[i] == 0;
    if (missing == labels->inherited)
        return error_set(err, ERROR_INVALID,
                         "no program has the classifier's label \"%s\", and \"%s\" is new to it",
                         labels->list[0].name, labels->list[labels->inherited].name);
    for (size_t i = 0; i < labels->count; i++) {
        if (i >= labels->inherited)
            log_info("adding the label \"%s\"", labels->list[i].name);
        else if (run->tally.counts[i] == 0)
            log_warning("no program has the label \"%s\", so training unlearns it, and validation "
                        "cannot see that",
                        labels->list[i].name);
    }
    return true;
}

static bool check_labels(const struct run *run, struct error *err)
{
    enum { FEW_LABELS = 20 };
    size_t used = run->tally.labels_in_use;

    if (used < 2)
        return error_set(err, ERROR_INVALID,
                         "every program has the label \"%s\", and a classifier needs two",
                         run->labels.list[run->dataset.examples.list[0].label].name);
    if (used > FEW_LABELS && 2 * used > run->programs)
        return error_set(err, ERROR_INVALID,
                         "%zu labels for %zu programs are too many to learn: is \"label\" an id "
                         "or a score?",
                         used, run->programs);
    return !run->classifier || check_inherited_labels(run, err);
}

/* Even with --validation 0, something must decide whether the earlier classifier is replaced. */
static bool split_examples(struct run *run, struct error *err)
{
    struct split *split = &run->split;
    double share = run->job.hyperparameters.validation;
    bool named[HEAD_MOST_CLASSES] = {false};

    if (!split_init(split, &run->dataset, share, err))
        return false;

    size_t held_out = split->validation.count;
    if (share > 0 || continues_in_place(&run->job))
        split_borrow(split, &run->dataset);
    for (size_t i = held_out; share > 0 && i < split->validation.count; i++) {
        size_t label = split->validation.list[i].label;

        if (!named[label])
            log_warning("the label \"%s\" has too few distinct programs to hold one out: it is "
                        "validated on what it trains on, so the report has no validation score",
                        run->labels.list[label].name);
        named[label] = true;
    }
    return true;
}

static bool start_trainer(struct run *run, size_t first_trainable, struct error *err)
{
    struct hyperparameters *h = &run->job.hyperparameters;
    const struct model_config *config = &run->job.model->config;
    bool head_only = first_trainable > config->layers, small = is_small(config);

    if (h->batch == 0)
        h->batch = small ? 16 : 32;
    if (h->learning_rate == 0)
        h->learning_rate = head_only ? 1e-2 : small ? 5e-4 : 1e-4;

    size_t epoch = divide_up(run->split.training.count, h->batch);
    if (h->steps == 0)
        h->steps = (size_t)ceil(h->epochs * (double)epoch);
    if (h->steps == 0)
        h->steps = small || head_only ? min_size(max_size(12 * epoch, 600), 4000)
                                      : min_size(10 * epoch, 1000);
    if (h->validate_every == 0)
        h->validate_every = divide_up(h->steps, 20);
    run_prepare_trainer(run, first_trainable);
    return trainer_start_classification(&run->trainer, &run->labels, run->classifier, err);
}

static bool identify(struct run *run, size_t first_trainable, struct error *err)
{
    const char *fingerprint = model_fingerprint(run->job.model, err);
    char none[DIGEST_HEX_SIZE];
    const char *earlier = run->classifier ? run->classifier->sha256 : none;

    if (!fingerprint)
        return false;
    digest_to_hex(none, &(struct digest){0});
    return run_identify(run,
                        json_pack("{ss ss sI}", "--model", fingerprint, "--classifier", earlier,
                                  "--layers", (json_int_t)first_trainable),
                        err);
}

/* All at once, so that the encoder is out of memory during training. */
static bool compute_frozen(struct run *run, struct error *err)
{
    struct frozen_cache *cache = &run->frozen;
    size_t count = run->dataset.examples.count;

    *cache = (struct frozen_cache){&run->job.model->config, run->trainer.first_trainable - 1,
                                   run->dataset.examples,
                                   .path = path_format("%s.frozen", run->job.output)};
    if (run->job.overwrite)
        unlink(cache->path.text);
    if (!frozen_cache_open(cache, &run->identity_digest, err))
        return false;
    if (cache->stored == count)
        return true;

    const struct encoder *encoder = run_load(run, err);
    log_info("computing the frozen layers for %zu programs into %s, which will take %.0f MB",
             count - cache->stored, cache->path.text, (double)cache->offsets[count] / 1e6);

    bool ok = encoder &&
              frozen_cache_fill(cache, encoder, run_progress(run, "frozen layers: ", NULL), err);
    run_unload(run);
    return ok;
}

/* Adds the examples to the counts of their labels. Returns how many of those were at zero. */
static size_t count_labels(size_t counts[HEAD_MOST_CLASSES], struct examples examples)
{
    size_t labels = 0;

    for (size_t i = 0; i < examples.count; i++)
        labels += counts[examples.list[i].label]++ == 0;
    return labels;
}

/*
 * Judges by the first `count` validation examples. The labels of the rest count as perfect in
 * `macro_f1`, and are taken out of it.
 *
 * No guess can expect a macro-F1 above 1 / labels. The best of some twenty validations adds luck of
 * up to 2.5 standard errors to that, and a perfect score passes however few the programs.
 */
static bool beats_guessing(const struct run *run, double macro_f1, size_t count)
{
    struct examples all = run->split.validation;
    size_t counts[HEAD_MOST_CLASSES] = {0};
    double labels = (double)count_labels(counts, examples_slice(all, 0, count)), variance = 0;

    for (size_t label = 0; label < HEAD_MOST_CLASSES; label++)
        variance += counts[label] > 0 ? (1 - 1 / labels) / labels / (double)counts[label] : 0;

    double others = (double)count_labels(counts, examples_slice(all, count, SIZE_MAX));
    double f1_sum = macro_f1 * (labels + others) - others;
    return labels > 1 && f1_sum >= fmin(1 + 2.5 * sqrt(variance), labels);
}

/* Fails if a result with that macro-F1 may not replace the output. What it trained on is no proof.
 */
static bool check_may_replace(const struct run *run, double macro_f1, struct error *err)
{
    return continues_in_place(&run->job) ||
           beats_guessing(run, macro_f1, run->split.validation.count - run->split.borrowed) ||
           check_nothing_is_lost(&run->job, err);
}

static bool publish_classifier(struct run *run, struct error *err)
{
    const struct trainer_state *state = &run->trainer.state;
    struct head head = {.labels = run->labels.list, .label_count = run->labels.count};
    bool validated = state->validations > 0;

    if (validated && run->classifier && state->best_step == 0) {
        log_warning("training did not better %s, whose weights are kept", run->job.classifier);
        if (continues_in_place(&run->job))
            return true;
    }
    if (validated && !beats_guessing(run, state->best_macro_f1, run->split.validation.count)) {
        /* A timer runs this again and again, so it is no failure that the data is still too thin.
         */
        bool is_kept = continues_in_place(&run->job) && !run->job.overwrite;

        log_warning("in validation, the classifier does little better than guessing%s",
                    is_kept ? ", so the earlier one is kept" : "");
        if (is_kept)
            return true;
    }
    if (!check_may_replace(run, state->best_macro_f1, err)) {
        unlink(run->checkpoint.text); /* or else the next attempt would need --overwrite */
        return false;
    }

    json_t *metadata =
        classifier_metadata(&head, run->job.model, run->form, run->job.max_tokens, err);

    return metadata && trainer_save_weights(&run->trainer, run->job.output, NULL, metadata, err);
}

static json_t *finetune_pooled(struct run *run, size_t layers, struct error *err)
{
    size_t first_trainable = 0;

    run->checkpoint = path_format("%s.checkpoint", run->job.output);
    /* A run that not even a perfect score would let publish is refused before the work. */
    if (!choose_first_trainable(&first_trainable, run, layers, err) ||
        !run_read_labelled(run, err) || !check_labels(run, err) || !split_examples(run, err) ||
        !check_may_replace(run, 1, err))
        return NULL;
    /* The data may change under a stopped run, since a timer runs one command on a growing file. */
    if (!start_trainer(run, first_trainable, err) || !identify(run, first_trainable, err) ||
        !run_resume(run, true, err) || (first_trainable > 0 && !compute_frozen(run, err)))
        return NULL;
    run->validation = run->split.validation;
    run->publish = publish_classifier;

    json_t *report = run_train(run, err);
    if (access(run->checkpoint.text, F_OK) != 0)
        unlink(path_format("%s.frozen", run->job.output).text);
    return report;
}

json_t *train_pooled_classifier(const struct training_job *job, size_t layers, struct error *err)
{
    struct run run = {.job = *job};
    bool ok = check_output(job, err) && run_open(&run, err);

    if (ok && run.classifier && run.classifier->kind != CLASSIFIER_POOLED)
        ok = error_set(err, ERROR_INVALID, "%s is of kind reach, which is always trained afresh",
                       job->classifier);
    return run_close(&run, ok ? finetune_pooled(&run, layers, err) : NULL, err);
}

static bool publish_reach(const struct training_job *job, const struct reach_model *model,
                          const char *const *labels, struct error *err)
{
    struct buffer file = {0};
    bool ok = classifier_serialize_reach(&file, model, labels, job->model, err) &&
              (model->beats_guessing || run_file_holds(job->output, &file) ||
               check_nothing_is_lost(job, err));

    file_sweep_beside(job->output);
    ok = ok && file_replace(job->output, file.data, file.size, err);
    buffer_release(&file);
    return ok;
}

json_t *train_reach_classifier(const struct training_job *job, struct reach_examples *examples,
                               struct reach_args args, struct error *err)
{
    struct run run = {.job = *job};
    struct coverage_head head = {0};
    struct reach_model model = {0};
    /* The examples are checked before the encoder runs, which may take long. */
    bool ok = check_output(job, err) && run_open(&run, err) &&
              run_read_reach(&run, examples, !args.no_encoder, err) &&
              reach_examples_check(examples, err) && run_encode_calls(&run, examples->set, err) &&
              (args.no_encoder || coverage_head_load(&head, job->model, err));

    args.head = &head;
    args.progress = run_progress(&run, "fitting: ", "iterations");
    ok = ok && reach_examples_fit(&model, examples, args, err) &&
         publish_reach(job, &model, examples->names, err);

    json_t *report = ok ? run_report(reach_examples_report(examples, &model), err) : NULL;
    reach_model_release(&model);
    coverage_head_release(&head);
    return run_close(&run, report, err);
}
