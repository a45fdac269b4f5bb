#include "reach.h"

#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"

#include <math.h>

static const struct option_spec specs[] = {
    {"classifier", OPTION_TEXT, TRAINING_FIELD(classifier), "FILE",
     .help = "The classifier to judge. Each program then needs a \"label\", or coverage if the "
             "classifier was trained with --reach.",
     .flag_only = true},
    SERVICE_CANONICAL_OPTION(TRAINING_FIELD(canonical)),
    {"precision", OPTION_CHOICE, TRAINING_FIELD(service.device.precision), "TYPE", "f32",
     "The precision to run the encoder in.", .choices = precision_names},
    {0},
};

/* Macro-F1 passes over a label that is neither true nor predicted, and accuracy over a rare one. */
static void warn_of_labels(const struct training *t, const struct metrics *m)
{
    for (size_t label = 0; label < m->label_count; label++) {
        const char *name = t->labels.list[label].name;

        if (t->census.counts[label] == 0)
            log_warning("no program has the label \"%s\", so these figures say nothing of it",
                        name);
        else if (metrics_of_label(m, label).recall == 0)
            log_warning("the classifier finds none of the programs labelled \"%s\"", name);
    }
}

static json_t *figure_if(bool defined, double figure)
{
    return defined ? json_real(figure) : json_null();
}

static json_t *classifier_report(const struct training *t, const struct metrics *m)
{
    json_t *precisions = json_array(), *recalls = json_array(), *matrix = json_array();
    /* On one label alone, a classifier that knows no other answer would be perfect. */
    double macro_f1 =
        census_labels_in_use(&t->census) > 1 ? metrics_macro_f1(m) : metrics_macro_f1_of_all(m);

    warn_of_labels(t, m);
    for (size_t label = 0; label < m->label_count; label++) {
        const size_t *counts = m->confusion + label * m->label_count;
        json_t *row = json_array();

        for (size_t predicted = 0; predicted < m->label_count; predicted++)
            json_append(&row, json_integer((json_int_t)counts[predicted]));
        json_append(&matrix, row);
        json_append(&precisions, json_real(metrics_of_label(m, label).precision));
        json_append(&recalls, json_real(metrics_of_label(m, label).recall));
    }
    return json_pack("{sI sf sf sf so so so so}", "programs", (json_int_t)m->targets, "accuracy",
                     metrics_accuracy(m), "macro_f1", macro_f1, "loss", metrics_loss(m), "labels",
                     training_label_names(t), "precision", precisions, "recall", recalls,
                     "confusion_matrix", matrix);
}

static json_t *masked_lm_report(const struct training *t, const struct metrics *m)
{
    return json_pack("{sI sI sf sf}", "programs", (json_int_t)t->programs, "masked_tokens",
                     (json_int_t)m->targets, "loss", metrics_loss(m), "perplexity",
                     exp(metrics_loss(m)));
}

static bool measure(struct training *t, struct metrics *metrics, struct error *err)
{
    const struct classifier_file *classifier = t->classifier;
    const struct model *model = t->model;
    size_t most_tokens = classifier ? classifier->max_tokens : model->config.max_tokens;

    if (!classifier && !model_has_mlm_head(model))
        return error_set(err, ERROR_INVALID,
                         "%s has no head for masked tokens that shares its embeddings: name a "
                         "--classifier, or train such a head with pretrain",
                         model->name);
    t->labels.closed = true;
    t->activity = "";
    if (!training_open_device(t, &model->config, err) ||
        !training_read(t, model->tokenizer, most_tokens, classifier != NULL, err))
        return false;

    const struct encoder *encoder = training_load(t, err);
    struct example_iterator all = dataset_examples(&t->dataset);
    struct pass_callback progress = training_progress(t);
    if (!encoder)
        return false;
    return classifier ? evaluate_classifier(metrics, encoder, &classifier->head, all, progress, err)
                      : evaluate_masked_lm(metrics, encoder, t->dataset.seed, all, progress, err);
}

/* Without a positive there is no recall, and without a negative any order is perfect. */
static json_t *reach_report(const struct training *t, const struct metrics *m,
                            const struct reach_metrics *own)
{
    json_t *report = classifier_report(t, m);
    json_t *more = json_pack(
        "{sI so s{sf so}}", "positives", (json_int_t)own->positives, "average_precision",
        figure_if(own->positives > 0 && own->positives < own->programs, own->average_precision),
        "skip", "share", own->skip_share, "recall",
        figure_if(own->positives > 0, own->skip_recall));

    if (json_object_update_new(report, more) == 0)
        return report;
    json_decref(report);
    return NULL;
}

static json_t *evaluate(struct training *t, struct error *err)
{
    struct metrics metrics = {0};
    struct reach_metrics own = {0};
    bool reach = t->classifier && t->classifier->kind == CLASSIFIER_REACH;
    json_t *report = NULL;

    if (reach ? reach_judge(t, &metrics, &own, err) : measure(t, &metrics, err)) {
        if (reach)
            report = reach_report(t, &metrics, &own);
        else
            report = t->classifier ? classifier_report(t, &metrics) : masked_lm_report(t, &metrics);
        if (!report || !training_report_truncated(report, t)) {
            json_decref(report);
            report = NULL;
            error_no_memory(err);
        }
    }
    metrics_release(&metrics);
    return report;
}

static enum outcome run(struct operands inputs, struct error *err)
{
    return training_main(evaluate, true, inputs, err);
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
    .options = {{"Flags", specs, &training_settings},
                TRAINING_MODEL_GROUP,
                INPUTS_GROUP,
                TRAINING_RUN_GROUP},
    .run = run,
};
