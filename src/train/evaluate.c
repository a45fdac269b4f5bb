#include "confusion.h"
#include "masking.h"
#include "workbench.h"

#include <math.h>
#include <stdlib.h>

struct evaluation {
    struct model *model;
    struct classifier_file *classifier; /* or NULL */
    struct labels labels;
    struct dataset dataset;
    struct selection all;
    struct workbench bench;
    struct fixed_encoder fixed;
};

static const float *forward(struct evaluation *e, struct selection rest, struct error *err)
{
    const float *states = encoder_forward(e->fixed.encoder, e->fixed.workspace,
                                          (struct forward_args){.states = e->fixed.states}, err)
                              ? e->fixed.states
                              : NULL;
    bool ok = states && workbench_pulse(&e->bench, err, "%zu of %zu programs",
                                        e->all.count - rest.count, e->all.count);

    return ok ? states : NULL;
}

static json_t *checked(json_t *report, double loss, struct error *err)
{
    if (!isfinite(loss))
        error_set(err, ERROR_SYSTEM, NOT_FINITE_MESSAGE);
    else if (!report)
        error_no_memory(err);
    return report;
}

static json_t *judge_classifier(struct evaluation *e, struct error *err)
{
    struct batch *batch = &e->fixed.workspace->batch;
    struct confusion confusion;
    bool ok = confusion_init(&confusion, &e->classifier->head, err);

    for (struct selection rest = e->all; ok && rest.count > 0;) {
        struct selection taken = selection_fill(&rest, batch);
        const float *states = forward(e, rest, err);

        ok = states != NULL;
        if (ok)
            confusion_add(&confusion, taken, batch, states);
    }

    json_t *report = ok ? checked(confusion_report(&confusion), confusion.losses, err) : NULL;
    confusion_release(&confusion);
    return report;
}

static json_t *measure_predictions(struct evaluation *e, struct mlm_head *predictor,
                                   struct masker *masker, struct error *err)
{
    size_t blanks = masker_count(masker, e->all);
    double loss = 0;

    for (struct selection rest = e->all; rest.count > 0;) {
        masker_fill(masker, &rest, &e->fixed.workspace->batch, e->bench.run->seed);

        const float *states = forward(e, rest, err);
        if (!states || !mlm_head_measure(predictor, &loss, states, &masker->blanks, err))
            return NULL;
    }
    loss /= (double)blanks;
    return checked(json_pack("{sI sI sf sf}", "programs", (json_int_t)e->all.count, "masked_tokens",
                             (json_int_t)blanks, "loss", loss, "perplexity", exp(loss)),
                   loss, err);
}

static json_t *judge_mlm_head(struct evaluation *e, struct error *err)
{
    struct tensor_group part = mlm_head_tensors(&e->model->weights);
    struct tensor_group embeddings = embeddings_tensors(&e->model->weights);
    struct pages memory = {0}, words = {0};
    struct masker masker = {0};
    struct mlm_head *predictor = NULL;

    if (masker_init(&masker, e->model->tokenizer, e->bench.rows, err) &&
        tensor_group_load(&part, e->model->file, &memory, err) &&
        tensor_group_load(&embeddings, e->model->file, &words, err)) {
        struct mlm_head_parameters parts = {mlm_head_at(&part, memory.start),
                                            .words = embeddings_at(&embeddings, words.start).words};

        predictor = mlm_head_new(e->bench.device, &parts, err);
    }

    json_t *report = predictor ? measure_predictions(e, predictor, &masker, err) : NULL;
    mlm_head_free(predictor);
    masker_release(&masker);
    pages_unmap(&memory);
    pages_unmap(&words);
    return report;
}

static bool open_head(struct evaluation *e, const char *classifier, struct error *err)
{
    if (!classifier) {
        return model_has_mlm_head(e->model) ||
               error_set(err, ERROR_INVALID,
                         "%s has no head for masked tokens that shares its embeddings: name a "
                         "--classifier, or train such a head with pretrain",
                         e->model->name);
    }
    e->classifier = classifier_file_open(classifier, classifier, e->model, err);
    e->labels.closed = true;
    return e->classifier && labels_inherit(&e->labels, &e->classifier->head, err);
}

static bool set_up(struct evaluation *e, const struct run *run, enum precision precision,
                   struct error *err)
{
    const struct classifier_file *classifier = e->classifier;
    size_t most = classifier ? classifier->max_tokens : e->model->config.max_tokens, max_tokens;

    return choose_max_tokens(&max_tokens, run, most, most, err) &&
           dataset_read(&e->dataset, run, e->model->tokenizer, max_tokens,
                        classifier ? &e->labels : NULL, err) &&
           selection_of_all(&e->all, &e->dataset, err) &&
           workbench_init(&e->bench, run, &e->model->config, precision, err) &&
           fixed_encoder_init(&e->fixed, &e->bench, e->model,
                              classifier ? &classifier->weights : NULL, err);
}

json_t *evaluate(const struct run *run, struct model *model, const char *classifier,
                 enum precision precision, struct error *err)
{
    struct evaluation e = {.model = model};
    json_t *report = NULL;

    if (open_head(&e, classifier, err) && set_up(&e, run, precision, err))
        report = classifier ? judge_classifier(&e, err) : judge_mlm_head(&e, err);
    fixed_encoder_release(&e.fixed);
    workbench_release(&e.bench);
    free(e.all.examples);
    dataset_release(&e.dataset);
    labels_release(&e.labels);
    classifier_file_close(e.classifier);
    return report;
}
