/* Drives a trainer: progress, validations, checkpoints and the report. */
#include "run.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DATA_KEY "programs, labels or --max-tokens"

static const double seconds_between_reports = 10;

/* Checkpoints come this often, but take no more than a twentieth of the time. */
static const double seconds_between_checkpoints = 10, work_per_checkpoint = 20;

static const char *examples_noun(const struct run *run)
{
    return run->form == FORM_CALLS ? "examples" : "programs";
}

/* `within` is the share of the step that is done. */
static void log_step_progress(const struct run *run, double within)
{
    const struct hyperparameters *h = &run->job.hyperparameters;
    const struct run_statistics *s = &run->statistics;
    size_t step = run->trainer.state.step;
    double seconds = clock_seconds() - s->started_at;
    double steps_per_second = ((double)s->steps + within) / seconds;
    size_t left = (size_t)(((double)(h->steps - step) - within) / steps_per_second);

    log_info("step %zu of %zu: loss %.4f, %.0f tokens/s, at most %zu:%02zu:%02zu left", step + 1,
             h->steps, s->steps > 0 ? s->recent_loss : s->step.loss / within,
             (double)(s->tokens + s->step.tokens) / seconds, left / 3600, left / 60 % 60,
             left % 60);
}

static bool after_pass(void *context, size_t done, size_t total, struct error *err)
{
    struct run *run = context;

    if (*run->job.inputs.stop)
        return error_set(err, ERROR_CANCELLED, "stopped");
    if (clock_seconds() - run->reported_at < seconds_between_reports)
        return true;
    if (run->activity)
        log_info("%s%zu of %zu %s", run->activity, done, total,
                 run->unit ? run->unit : examples_noun(run));
    else
        log_step_progress(run, (double)done / (double)total);
    run->reported_at = clock_seconds();
    return true;
}

struct pass_callback run_progress(struct run *run, const char *activity, const char *unit)
{
    run->activity = activity;
    run->unit = unit;
    run->reported_at = clock_seconds();
    return (struct pass_callback){after_pass, run};
}

void run_prepare_trainer(struct run *run, size_t first_trainable)
{
    run->trainer = (struct trainer){run->device, run->job.model, run->job.hyperparameters,
                                    .first_trainable = first_trainable, .frozen = &run->frozen};
    run->trainer.after_pass = run_progress(run, NULL, NULL);
}

bool run_identify(struct run *run, json_t *own, struct error *err)
{
    const struct hyperparameters *h = &run->job.hyperparameters;
    struct examples all = run->dataset.examples;
    uint64_t data = run->coverage.hash;

    for (size_t i = 0; i < all.count; i++)
        data = random_branch(data ^ all.list[i].hash, all.list[i].label);

    /* The data and what may follow from it go last, so that any other difference is found first. */
    json_t *shared = json_pack(
        "{so sI sf sf sf sf sf sI sb so so* sI sI}", "--seed", json_sprintf("%zu", h->seed),
        "--batch", (json_int_t)h->batch, "--learning-rate", h->learning_rate, "--warmup", h->warmup,
        "--weight-decay", h->weight_decay, "--clip", h->clip, "--validation", h->validation,
        "--patience", (json_int_t)h->patience, "--no-dropout", h->no_dropout, DATA_KEY,
        json_sprintf("%016" PRIx64, data), "labels",
        run->labels.count > 0 ? run_label_names(run) : NULL, "--steps or --epochs",
        (json_int_t)h->steps, "--validate-every", (json_int_t)h->validate_every);
    struct buffer text = {0};
    bool whole = json_object_update_new(own, shared) == 0 &&
                 (run->labels.count == 0 || json_object_get(own, "labels")) &&
                 json_write_with(&text, own, JSON_SORT_KEYS | JSON_COMPACT, err);

    if (whole)
        run->identity_digest = digest_of(text.data, text.size);
    buffer_release(&text);

    /* Frozen layers and finished models store the digest, so these two newer keys stay out. */
    run->identity =
        json_pack(run->form == FORM_TEXT ? "{sI}" : "{sI ss}", CHECKPOINT_LENGTH_KEY,
                  (json_int_t)run->job.max_tokens, "--canonical", form_names[run->form]);
    return (json_object_update_new(run->identity, own) == 0 && whole) || error_no_memory(err);
}

static bool save_checkpoint(struct run *run, struct error *err)
{
    double start = clock_seconds();
    bool ok = trainer_save_checkpoint(&run->trainer, run->checkpoint.text, run->identity, err);
    double end = clock_seconds();

    run->next_checkpoint_at =
        end + fmax(seconds_between_checkpoints, work_per_checkpoint * (end - start));
    return ok;
}

bool run_resume(struct run *run, bool data_may_change, struct error *err)
{
    bool saved = !run->job.overwrite && access(run->checkpoint.text, F_OK) == 0;
    bool resumed =
        saved && trainer_load_checkpoint(&run->trainer, run->checkpoint.text, run->identity, err);

    if (saved && !resumed && !(data_may_change && strcmp(err->param, DATA_KEY) == 0))
        return error_prefix(err, "cannot resume (--overwrite starts again)");
    if (resumed)
        log_info("resuming from step %zu of %zu", run->trainer.state.step,
                 run->job.hyperparameters.steps);
    else if (saved)
        log_warning("the input has changed since %s was saved, so training starts again",
                    run->checkpoint.text);
    /* Only now, so that a run which is refused changes nothing. */
    file_sweep_beside(run->checkpoint.text);
    /* Saving at once shows that saving works, before hours depend on it. */
    return resumed || save_checkpoint(run, err);
}

static bool take_step(struct run *run, struct error *err)
{
    enum { STEPS_IN_RECENT_LOSS = 50 };
    const struct hyperparameters *h = &run->job.hyperparameters;
    struct run_statistics *s = &run->statistics;
    size_t step = run->trainer.state.step;
    double start = clock_seconds();

    run->activity = run->unit = NULL;
    if (!trainer_step(&run->trainer, &s->step, split_batch(&run->split, h->seed, step, h->batch),
                      err))
        return false;
    s->steps++;
    s->tokens += s->step.tokens;
    s->training_seconds += clock_seconds() - start;
    s->recent_loss +=
        (s->step.loss - s->recent_loss) / (double)min_size(s->steps, STEPS_IN_RECENT_LOSS);
    log_debug("step %zu: loss %.7g at a rate of %.7g", step + 1, s->step.loss,
              s->step.learning_rate);
    return true;
}

static bool validation_is_due(const struct run *run)
{
    const struct hyperparameters *h = &run->job.hyperparameters;
    const struct trainer_state *s = &run->trainer.state;

    if (run->validation.count == 0 || (s->validations > 0 && s->validated_at == s->step))
        return false;
    /* An earlier classifier is validated as it is, and may then remain the best. */
    return s->step == h->steps ||
           (s->step > 0 ? s->step % h->validate_every == 0 : run->classifier != NULL);
}

static bool validate(struct run *run, struct error *err)
{
    struct metrics m = {0};
    bool classifies = run->labels.count > 0;
    char figure[64] = "";

    run->activity = "validating: ";
    run->unit = NULL;

    bool ok = trainer_evaluate(&run->trainer, &m, run->validation, err);
    bool best = ok && trainer_keep_if_best(&run->trainer, &m);
    if (ok && run->coverage.function_count == 0)
        snprintf(figure, sizeof figure, ", %s %.4f", classifies ? "macro-F1" : "perplexity",
                 classifies ? metrics_macro_f1(&m) : exp(metrics_loss(&m)));
    if (ok)
        log_info("step %zu of %zu: validation loss %.4f%s%s", run->trainer.state.step,
                 run->job.hyperparameters.steps, metrics_loss(&m), figure,
                 best ? ", the best so far" : "");
    free(m.confusion);
    return ok && save_checkpoint(run, err) && (!best || classifies || run->publish(run, err));
}

static bool train(struct run *run, struct error *err)
{
    for (;;) {
        if (validation_is_due(run) && !validate(run, err))
            return false;
        if (trainer_is_finished(&run->trainer))
            return true;
        if (clock_seconds() >= run->next_checkpoint_at && !save_checkpoint(run, err))
            return false;
        if (!take_step(run, err))
            return false;
    }
}

static size_t examples_held_out(const struct run *run)
{
    return run->split.validation.count - run->split.borrowed;
}

/* Examples that were also trained on would flatter it. */
static json_t *validation_figure(const struct run *run, const char *name, double value)
{
    return json_pack("{so}", name, figure_if(run->split.borrowed == 0, value));
}

static json_t *make_report(const struct run *run, struct error *err)
{
    const struct trainer_state *s = &run->trainer.state;
    const struct run_statistics *own = &run->statistics;
    bool validated = s->validations > 0;
    json_t *report = json_pack(
        "{sI sI sI sI sf}", "programs", (json_int_t)run->programs, "held_out",
        (json_int_t)(run->coverage.held_out ? run->coverage.held_out : examples_held_out(run)),
        "steps", (json_int_t)s->step, "best_step", (json_int_t)(validated ? s->best_step : s->step),
        "tokens_per_second", own->tokens > 0 ? (double)own->tokens / own->training_seconds : 0);

    if (validated && examples_held_out(run) > 0) {
        report = json_merged(report, validation_figure(run, "validation_loss", s->best_loss));
        if (run->labels.count > 0)
            report = json_merged(report,
                                 validation_figure(run, "validation_macro_f1", s->best_macro_f1));
    }
    return run_report(report, err);
}

json_t *run_train(struct run *run, struct error *err)
{
    const struct trainer_state *state = &run->trainer.state;
    const struct hyperparameters *h = &run->job.hyperparameters;

    run->statistics.started_at = clock_seconds();
    run->next_checkpoint_at = run->statistics.started_at + seconds_between_checkpoints;
    log_info("training for up to %zu steps of %zu %s at a rate of %.3g; %zu %s are held out",
             h->steps, h->batch, examples_noun(run), h->learning_rate, examples_held_out(run),
             examples_noun(run));
    if (train(run, err))
        return run->publish(run, err) && file_remove(run->checkpoint.text, err)
                   ? make_report(run, err)
                   : NULL;

    struct error cause = *err;
    if (state->diverged)
        error_set(err, cause.kind, "%s: try a lower --learning-rate, with --overwrite",
                  cause.message);
    else if (cause.kind == ERROR_CANCELLED && save_checkpoint(run, err))
        error_set(
            err, ERROR_CANCELLED,
            "stopped after step %zu; the same command, without --overwrite, goes on from there",
            state->step);
    return NULL;
}
