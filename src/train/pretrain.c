/* The job that trains a whole model, on masked tokens or on coverage. */
#include "model_folder.h"
#include "run.h"

#include "syzencoder/base/log.h"

#include <unistd.h>

enum { MOST_VALIDATION_BATCHES = 200 };

struct pretraining_run {
    struct run run;
    const struct pretraining *goal;
    bool coverage;
    struct coverage_head earlier; /* the model's, if it is to predict coverage */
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

static bool plan_masked_lm(struct run *run, const struct model_folder *folder, struct error *err)
{
    struct hyperparameters *h = &run->job.hyperparameters;

    if (!run_read(run, folder->tokenizer, folder->config.max_tokens, run_add_windows, run, err) ||
        !split_init(&run->split, &run->dataset, h->validation, err))
        return false;
    masked_lm_defaults(h, &folder->config, !run->job.model, run->split.training.count);
    return true;
}

static bool add_coverage(void *context, const struct input *input, const struct reader_item *item,
                         struct error *err)
{
    struct run *run = context;

    return coverage_set_add(&run->coverage, input, item, run->device->training_tokens, err);
}

static bool plan_coverage(struct pretraining_run *p, struct error *err)
{
    struct run *run = &p->run;
    struct hyperparameters *h = &run->job.hyperparameters;
    struct coverage_set *set = &run->coverage;

    set->copies.seed = h->seed;
    if ((run->job.model && !coverage_head_load(&p->earlier, run->job.model, err)) ||
        !run_read(run, p->folder.tokenizer, p->folder.config.max_tokens, add_coverage, run, err) ||
        !coverage_set_choose(set, p->goal->fewest_programs, &p->earlier, err) ||
        !coverage_set_finish(set, &run->dataset, &run->split, h->validation, err))
        return false;
    if (set->cut > 0)
        log_warning("%zu programs have more than %zu tokens, and lose their first calls", set->cut,
                    run->device->training_tokens);
    log_info("predicting %zu of %zu functions from %zu distinct examples", set->function_count,
             set->table.count, run->split.training.count);
    coverage_defaults(h, &p->folder.config, !run->job.model, run->split.training.count);
    return true;
}

/* Settles the model's shape, the data and the identity, and writes nothing. */
static bool plan(struct pretraining_run *p, struct error *err)
{
    struct run *run = &p->run;
    const struct training_job *job = &run->job;
    struct model_folder *folder = &p->folder;

    *folder = (struct model_folder){job->output, p->goal->objective, .canonical = job->canonical};
    if (job->model ? !model_folder_plan_like(folder, job->model_folder, err)
                   : !model_folder_plan_new(folder, &p->goal->shape, job->max_tokens, err))
        return false;
    run->form = folder->config.form;
    run->device = device_open(&job->device, &folder->config, err);
    if (!run->device || !(p->coverage ? plan_coverage(p, err) : plan_masked_lm(run, folder, err)))
        return false;
    run->checkpoint = memory_format(err, "%s/pretrain.checkpoint", folder->path);

    const char *fingerprint = job->model ? model_fingerprint(job->model, err) : "";
    return run->checkpoint && fingerprint &&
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
    size_t idle = p->run.coverage.head_rows - p->run.coverage.function_count;

    if (idle <= p->earlier.count / 2)
        return p->goal->vector_weight;
    log_info("the data trains few of the head's %zu rows, so the loss has no vector part",
             p->earlier.count);
    return 0;
}

static struct trainer *make_trainer(struct pretraining_run *p, struct error *err)
{
    struct run *run = &p->run;
    const struct model *model = run->job.model;
    struct trainer_args args = {run->device, model, run->job.hyperparameters,
                                run_progress(run, NULL, NULL)};
    struct coverage_args coverage = {&run->coverage, subset_examples(run->split.training),
                                     &p->earlier, vector_weight(p)};

    if (p->coverage)
        return trainer_new_coverage(&args, &coverage, err);
    if (model && !model_has_mlm_head(model))
        log_info(
            "%s has no head for masked tokens that shares its embeddings, so it gets a new one",
            model->name);
    return trainer_new_masked_lm(&args, p->folder.tokenizer, dataset_examples(&run->dataset), err);
}

static bool publish_model(struct run *run, struct error *err)
{
    const struct pretraining_run *p = CONTAINER_OF(run, struct pretraining_run, run);
    struct coverage_head head = {0};
    bool ok =
        (!p->coverage || coverage_set_head(&head, &run->coverage, trainer_best_head(run->trainer),
                                           &p->earlier, p->folder.config.hidden, err)) &&
        model_folder_publish(&p->folder, run->trainer,
                             trainer_is_finished(run->trainer) ? p->id : NULL,
                             p->coverage ? &head : NULL, err);

    coverage_head_release(&head);
    return ok;
}

static json_t *pretrain(struct pretraining_run *p, struct error *err)
{
    struct run *run = &p->run;
    bool done = false;

    digest_to_hex(p->id, &run->identity_digest);
    if (!run->job.overwrite && access(run->checkpoint, F_OK) != 0 &&
        !model_folder_check_vacant(&p->folder, p->id, &done, err))
        return NULL;
    if (done) {
        log_info("%s already holds the result of this run", p->folder.path);
        return json_null();
    }
    run->trainer = make_trainer(p, err);

    struct training_loop loop = {subset_examples(run->split.validation), .publish = publish_model,
                                 .publishes_early = true};
    loop.validation.end =
        min_size(loop.validation.end, MOST_VALIDATION_BATCHES * run->job.hyperparameters.batch);
    return run->trainer && run_resume(run, false, err) ? run_train(run, &loop, err) : NULL;
}

json_t *train_model(const struct training_job *job, const struct pretraining *goal,
                    struct error *err)
{
    struct pretraining_run p = {
        .run.job = *job, .goal = goal, .coverage = goal->objective == OBJECTIVE_COVERAGE};
    json_t *report = run_close(&p.run, plan(&p, err) ? pretrain(&p, err) : NULL, err);

    coverage_head_release(&p.earlier);
    model_folder_release(&p.folder);
    return report;
}
