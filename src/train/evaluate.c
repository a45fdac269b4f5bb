/* The job that judges a classifier of either kind, or a model on masked tokens. */
#include "run.h"

#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"

#include <math.h>
#include <stdlib.h>

/* Macro-F1 passes over a label that is neither true nor predicted, and accuracy over a rare one. */
static void warn_of_label(const char *name, size_t programs, double recall)
{
    if (programs == 0)
        log_warning("no program has the label \"%s\", so these figures say nothing of it", name);
    else if (recall == 0)
        log_warning("the classifier finds none of the programs labelled \"%s\"", name);
}

static json_t *classifier_report(const struct run *run, const struct label_tally *tally,
                                 const struct metrics *m)
{
    json_t *precisions = json_array(), *recalls = json_array(), *matrix = json_array();
    size_t correct = 0;

    for (size_t label = 0; label < m->label_count; label++) {
        const size_t *counts = m->confusion + label * m->label_count;
        struct label_metrics own = metrics_of_label(m, label);
        json_t *row = json_array();

        correct += counts[label];
        warn_of_label(run->labels.list[label].name, tally->counts[label], own.recall);
        for (size_t predicted = 0; predicted < m->label_count; predicted++)
            json_append(&row, json_integer((json_int_t)counts[predicted]));
        json_append(&matrix, row);
        json_append(&precisions, json_real(own.precision));
        json_append(&recalls, json_real(own.recall));
    }
    /* On one label alone, a classifier that knows no other answer would have a perfect macro-F1. */
    return json_pack("{sI sf so sf so so so so}", "programs", (json_int_t)m->targets, "accuracy",
                     (double)correct / (double)m->targets, "macro_f1",
                     figure_if(tally->labels_in_use > 1, metrics_macro_f1(m)), "loss",
                     metrics_loss(m), "labels", run_label_names(run), "precision", precisions,
                     "recall", recalls, "confusion_matrix", matrix);
}

static json_t *judge_pooled(struct run *run, struct metrics *m, struct error *err)
{
    run->labels.closed = true;

    const struct encoder *encoder = run_read_labelled(run, err) ? run_load(run, err) : NULL;
    if (!encoder ||
        !objective_evaluate(classification_new(&run->classifier->head, NULL, err), m, encoder, 0,
                            run->dataset.examples, run_progress(run, "", NULL), err))
        return NULL;
    return run_report(classifier_report(run, &run->tally, m), err);
}

/* Without a positive there is no recall, and without a negative any order is perfect. */
static json_t *add_reach_figures(json_t *report, const struct reach_metrics *own)
{
    json_t *more = json_pack(
        "{sI so s{sf so}}", "positives", (json_int_t)own->positives, "average_precision",
        figure_if(own->positives > 0 && own->positives < own->programs, own->average_precision),
        "skip", "share", own->skip_share, "recall",
        figure_if(own->positives > 0, own->skip_recall));

    if (own->positives < REACH_FEWEST_TO_VALIDATE)
        log_warning("%zu positives are too few for these figures to mean much", own->positives);
    return json_merged(report, more);
}

static json_t *judge_reach(struct run *run, struct metrics *m, struct error *err)
{
    const struct reach_model *model = &run->classifier->reach;
    struct reach_examples e = {0};
    struct reach_outcome *outcomes = NULL;
    json_t *report = NULL;

    run->job.max_tokens = 0; /* where a call is cut is a part of its form */
    m->label_count = run->labels.count;
    m->confusion = memory_new(m->label_count * m->label_count, sizeof *m->confusion, err);
    if (m->confusion && reach_examples_name_like(&e, run->classifier, err) &&
        run_read_reach(run, &e, model->width > 0, err) && run_encode_calls(run, e.set, err))
        outcomes =
            reach_set_judge(e.set, model, (struct span){0, run->programs}, m->confusion, err);
    if (outcomes) {
        struct reach_metrics own = reach_metrics_of(outcomes, run->programs);

        m->targets = own.programs;
        m->total_loss = own.loss * (double)own.programs;
        report = run_report(add_reach_figures(classifier_report(run, &e.tally, m), &own), err);
    }
    free(outcomes);
    reach_examples_release(&e);
    return report;
}

static json_t *judge_model(struct run *run, struct metrics *m, struct error *err)
{
    const struct model *model = run->job.model;
    bool ok = model_has_mlm_head(model) ||
              error_set(err, ERROR_INVALID,
                        "%s has no head for masked tokens that shares its embeddings: name a "
                        "--classifier, or train such a head with pretrain",
                        model->name);

    if (!ok || !run_read(run, model->tokenizer, model->config.max_tokens, run_add_windows, err) ||
        !run_load(run, err) ||
        !masked_lm_evaluate(m, run->base, run->dataset.seed, run->dataset.examples,
                            run_progress(run, "", NULL), err))
        return NULL;
    return run_report(json_pack("{sI sI sf sf}", "programs", (json_int_t)run->programs,
                                "masked_tokens", (json_int_t)m->targets, "loss", metrics_loss(m),
                                "perplexity", exp(metrics_loss(m))),
                      err);
}

static json_t *judge(struct run *run, struct metrics *m, struct error *err)
{
    if (!run->classifier)
        return judge_model(run, m, err);
    return run->classifier->kind == CLASSIFIER_REACH ? judge_reach(run, m, err)
                                                     : judge_pooled(run, m, err);
}

json_t *train_evaluate(const struct training_job *job, struct error *err)
{
    struct run run = {.job = *job};
    struct metrics metrics = {0};
    json_t *report = run_open(&run, err) ? judge(&run, &metrics, err) : NULL;

    free(metrics.confusion);
    return run_close(&run, report, err);
}
