/* The job that trains a whole model, on masked tokens or on coverage. */
#include "model_folder.h"
#include "run.h"

#include "syzencoder/base/log.h"

#include <math.h>
#include <unistd.h>

enum { MOST_VALIDATION_BATCHES = 200 };

struct pretraining_run {
    struct run run;
    const struct pretraining *goal;
    bool coverage;
    struct model_folder folder;
    char id[DIGEST_HEX_SIZE]; /* marks the finished model as this run's */
};

static json_t *digest_text(const struct buffer *text)
{
    struct digest digest = digest_of(text->data, text->size);
    char hex[DIGEST_HEX_SIZE];

    digest_to_hex(hex, &digest);
    return json_string(hex);
}

static bool read_masked_lm(struct run *run, const struct model_folder *folder, struct error *err)
{
    return run_read(run, folder->tokenizer, folder->config.max_tokens, run_add_windows, err) &&
           split_init(&run->split, &run->dataset, run->job.hyperparameters.validation, err);
}

static bool add_coverage(struct run *run, const struct input *input, const struct reader_item *item,
                         struct error *err)
{
    return coverage_set_add(&run->coverage, &run->dataset, input, item,
                            run->device->training_tokens, err);
}

static bool read_coverage(struct pretraining_run *p, struct error *err)
{
    struct run *run = &p->run;
    struct coverage_set *set = &run->coverage;

    if ((run->job.model && !coverage_head_load(&set->earlier, run->job.model, err)) ||
        !run_read(run, p->folder.tokenizer, p->folder.config.max_tokens, add_coverage, err) ||

        !coverage_set_finish(set, &run->dataset, &run->split, p->goal->fewest_programs,
                             run->job.hyperparameters.validation, err))
        return false;
    if (set->cut > 0)
        log_warning("%zu programs have more than %zu tokens, and lose their first calls", set->cut,
                    run->device->training_tokens);
    log_info("predicting %zu of %zu functions from %zu distinct examples", set->function_count,
             set->table.count, run->split.training.count);
    return true;
}

/*
 * For coverage this is scout's recipe. For masked tokens it is from SyzEncoder's model card, but a
 * new model needs a higher rate.
 */
static void choose_recipe(struct pretraining_run *p)
{
    enum { VALIDATIONS = 10, MOST_STEPS_UNVALIDATED = 5000 };
    struct hyperparameters *h = &p->run.job.hyperparameters;
    double hidden = (double)p->folder.config.hidden;
    bool is_new = !p->run.job.model;

    if (h->batch == 0)
        h->batch = p->coverage ? 128 : 64;
    if (h->learning_rate == 0 && p->coverage)
        h->learning_rate = fmin(0.512 / hidden, 4e-3) / (is_new ? 1 : 4);
    if (h->learning_rate == 0)
        h->learning_rate = is_new ? fmin(0.128 / hidden, 1e-3) : 2e-5;
    if (h->steps == 0)
        h->steps =
            (size_t)ceil(h->epochs * (double)divide_up(p->run.split.training.count, h->batch));
    if (h->validate_every == 0)
        h->validate_every =
            min_size(divide_up(max_size(h->steps, 1), VALIDATIONS), MOST_STEPS_UNVALIDATED);
}

/* Settles the model's shape, the data and the identity, and writes nothing. */
static bool plan(struct pretraining_run *p, struct error *err)
{
    struct run *run = &p->run;
    const struct training_job *job = &run->job;
    struct model_folder *folder = &p->folder;

    *folder = (struct model_folder){job->output, p->goal->objective, .canonical = job->canonical};
    if (job->model ? !model_folder_plan_like(folder, job->model->folder, err)
                   : !model_folder_plan_new(folder, &p->goal->shape, job->max_tokens, err))
        return false;
    run->form = folder->config.form;
    run->device = device_open(&job->device, &folder->config, err);
    if (!run->device || !(p->coverage ? read_coverage(p, err) : read_masked_lm(run, folder, err)))
        return false;
    choose_recipe(p);
    run->checkpoint = path_format("%s/pretrain.checkpoint", folder->path);

    const char *fingerprint = job->model ? model_fingerprint(job->model, err) : "";
    return fingerprint &&
           run_identify(run,
                        json_pack(p->coverage ? "{ss so so sI sf}" : "{ss so so}", "--model",
                                  fingerprint, "tokenizer",
                                  digest_text(&folder->texts[TEXT_TOKENIZER]), "shape",
                                  digest_text(&folder->texts[TEXT_CONFIG]), "--min-programs",
                                  (json_int_t)p->goal->fewest_programs, "--vector-weight",
                                  p->goal->vector_weight),
                        err);
}

/*
 * An earlier head's vectors stand for all its functions. Pulling them toward a few of those would
 * leave its other rows, which do not learn, reading vectors that no longer mean the same.
 */
static double vector_weight(const struct pretraining_run *p)
{
    const struct coverage_set *set = &p->run.coverage;

    if (set->head_rows - set->function_count <= set->earlier.count / 2)
        return p->goal->vector_weight;
    log_info("the data trains few of the head's %zu rows, so the loss has no vector part",
             set->earlier.count);
    return 0;
}

static bool start_trainer(struct pretraining_run *p, struct error *err)
{
    struct run *run = &p->run;
    const struct model *model = run->job.model;

    run_prepare_trainer(run, 0);
    if (p->coverage)
        return trainer_start_coverage(&run->trainer, &run->coverage, run->split.training,
                                      vector_weight(p), err);
    if (model && !model_has_mlm_head(model))
        log_info(
            "%s has no head for masked tokens that shares its embeddings, so it gets a new one",
            model->name);
    return trainer_start_masked_lm(&run->trainer, p->folder.tokenizer, run->dataset.examples, err);
}

static bool publish_model(struct run *run, struct error *err)
{
    const struct pretraining_run *p = CONTAINER_OF(run, struct pretraining_run, run);
    struct coverage_head head = {0};
    bool ok = (!p->coverage || coverage_set_head(&head, &run->coverage,
                                                 trainer_best(&run->trainer, run->trainer.head),
                                                 p->folder.config.hidden, err)) &&
              model_folder_publish(&p->folder, &run->trainer,
                                   trainer_is_finished(&run->trainer) ? p->id : NULL,
                                   p->coverage ? &head : NULL, err);

    coverage_head_release(&head);
    return ok;
}

static json_t *pretrain(struct pretraining_run *p, struct error *err)
{
    struct run *run = &p->run;
    bool done = false;

    digest_to_hex(p->id, &run->identity_digest);
    if (!run->job.overwrite && access(run->checkpoint.text, F_OK) != 0 &&
        !model_folder_check_vacant(&p->folder, p->id, &done, err))
        return NULL;
    if (done) {
        log_info("%s already holds the result of this run", p->folder.path);
        return json_null();
    }
    run->validation = examples_slice(run->split.validation, 0,
                                     MOST_VALIDATION_BATCHES * run->job.hyperparameters.batch);
    run->publish = publish_model;
    return start_trainer(p, err) && run_resume(run, false, err) ? run_train(run, err) : NULL;
}

json_t *train_model(const struct training_job *job, const struct pretraining *goal,
                    struct error *err)
{
    struct pretraining_run p = {
        .run.job = *job, .goal = goal, .coverage = goal->objective == OBJECTIVE_COVERAGE};
    json_t *report = run_close(&p.run, plan(&p, err) ? pretrain(&p, err) : NULL, err);

    model_folder_release(&p.folder);
    return report;
}
