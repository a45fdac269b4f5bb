/* Drives a trainer from the command line: progress, validations, checkpoints and the report. */
#include "training.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DATA_KEY "programs, labels or --max-tokens"

static const double seconds_between_reports = 10;

/* Checkpoints come this often, but take no more than a twentieth of the time. */
static const double seconds_between_checkpoints = 10, work_per_checkpoint = 20;

static const struct hyperparameters *const h = &training_settings.hyperparameters;

static const char *examples_noun(const struct training *t)
{
    return t->form == FORM_CALLS ? "examples" : "programs";
}

/* `within` is the share of the step that is done. */
static void log_step_progress(const struct training *t, double within)
{
    const struct run_statistics *s = &t->statistics;
    size_t step = trainer_state(t->trainer)->step;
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
    struct training *t = context;

    if (*t->stop)
        return error_set(err, ERROR_CANCELLED, "stopped");
    if (clock_seconds() - t->reported_at < seconds_between_reports)
        return true;
    if (t->activity)
        log_info("%s%zu of %zu %s", t->activity, done, total, t->unit ? t->unit : examples_noun(t));
    else
        log_step_progress(t, (double)done / (double)total);
    t->reported_at = clock_seconds();
    return true;
}

struct pass_callback training_progress(struct training *t)
{
    t->reported_at = clock_seconds();
    return (struct pass_callback){after_pass, t};
}

/* The data and what may follow from it go last, so that any other difference is found first. */
static bool order_identity(json_t *identity)
{
    static const char *const last[] = {DATA_KEY, "labels", "--steps or --epochs",
                                       "--validate-every"};

    for (size_t i = 0; i < COUNT_OF(last); i++) {
        json_t *value = json_incref(json_object_get(identity, last[i]));

        json_object_del(identity, last[i]);
        if (value && json_object_set_new(identity, last[i], value) != 0)
            return false;
    }
    return true;
}

bool training_identify(struct training *t, json_t *own, struct error *err)
{
    uint64_t data = t->coverage ? t->coverage->hash : 0;

    for (size_t i = 0; i < t->dataset.count; i++)
        data = random_branch(data ^ t->dataset.examples[i].hash, t->dataset.examples[i].label);
    t->identity =
        json_pack("{so so sI sI sf sf sf sf sf sI sI sb}", "--seed", json_sprintf("%zu", h->seed),
                  DATA_KEY, json_sprintf("%016" PRIx64, data), "--batch", (json_int_t)h->batch,
                  "--steps or --epochs", (json_int_t)h->steps, "--learning-rate", h->learning_rate,
                  "--warmup", h->warmup, "--weight-decay", h->weight_decay, "--clip", h->clip,
                  "--validation", h->validation, "--validate-every", (json_int_t)h->validate_every,
                  "--patience", (json_int_t)h->patience, "--no-dropout", h->no_dropout);

    bool whole = json_object_update(t->identity, own) == 0;
    char *text = whole ? json_dumps(t->identity, JSON_COMPACT | JSON_SORT_KEYS) : NULL;

    json_decref(own);
    if (!text)
        return error_no_memory(err);
    t->identity_digest = digest_of(text, strlen(text));
    free(text);

    /* The data's hash covers these for the digest, which stored files hold and so cannot change. */
    json_t *reading = json_pack("{sI ss*}", CHECKPOINT_LENGTH_KEY, (json_int_t)t->max_tokens,
                                "--canonical", t->form == FORM_TEXT ? NULL : form_names[t->form]);
    return (json_object_update_new(t->identity, reading) == 0 && order_identity(t->identity)) ||
           error_no_memory(err);
}

static bool save_checkpoint(struct training *t, struct error *err)
{
    double start = clock_seconds();
    bool ok = trainer_save_checkpoint(t->trainer, t->checkpoint, t->identity, err);
    double end = clock_seconds();

    t->next_checkpoint_at =
        end + fmax(seconds_between_checkpoints, work_per_checkpoint * (end - start));
    return ok;
}

/* For a checkpoint that cannot tell other input from a forgotten --max-tokens. */
static bool set_checkpoint_aside(const struct training *t, struct error *err)
{
    char *aside = memory_format(err, "%s.old", t->checkpoint);
    bool ok = aside && (rename(t->checkpoint, aside) == 0 ||
                        error_from_errno(err, "cannot rename %s", t->checkpoint));

    if (ok)
        log_warning("the input or --max-tokens has changed since %s was saved, so training starts "
                    "again; it is kept as %s, and resumes if moved back",
                    t->checkpoint, aside);
    free(aside);
    return ok;
}

bool training_resume(struct training *t, struct error *err)
{
    file_sweep_beside(t->checkpoint);
    /* Saving at once shows that saving works, before hours depend on it. */
    if (training_settings.overwrite || access(t->checkpoint, F_OK) != 0)
        return save_checkpoint(t, err);
    if (trainer_load_checkpoint(t->trainer, t->checkpoint, t->identity, err)) {
        log_info("resuming from step %zu of %zu", trainer_state(t->trainer)->step, h->steps);
        return true;
    }
    /* A timer runs one command on a file that grows, and must not stay stuck. */
    if (strcmp(err->param, DATA_KEY) != 0)
        return error_prefix(err, "cannot resume (--overwrite starts again)");
    if (checkpoint_is_first_version(t->checkpoint))
        return set_checkpoint_aside(t, err) && save_checkpoint(t, err);
    log_warning("the input has changed since %s was saved, so training starts again",
                t->checkpoint);
    return save_checkpoint(t, err);
}

static bool take_step(struct training *t, struct error *err)
{
    enum { STEPS_IN_RECENT_LOSS = 50 };
    struct run_statistics *s = &t->statistics;
    size_t step = trainer_state(t->trainer)->step;
    double start = clock_seconds();

    t->activity = NULL;
    if (!trainer_step(t->trainer, &s->step, split_batch(&t->split, step, h->batch), err))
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

static bool validation_is_due(const struct trainer_state *s, const struct training_loop *loop)
{
    if (examples_left(loop->validation) == 0 || (s->validations > 0 && s->validated_at == s->step))
        return false;
    return s->step == h->steps ||
           (s->step > 0 ? s->step % h->validate_every == 0 : loop->validates_start);
}

static bool validate(struct training *t, const struct training_loop *loop, struct error *err)
{
    struct metrics m = {0};
    bool classifies = t->labels.count > 0;
    char figure[64] = "";

    t->activity = "validating: ";

    bool ok = trainer_evaluate(t->trainer, &m, loop->validation, err);
    bool best = ok && trainer_keep_if_best(t->trainer, &m);
    if (ok && !t->coverage)
        snprintf(figure, sizeof figure, ", %s %.4f", classifies ? "macro-F1" : "perplexity",
                 classifies ? metrics_macro_f1(&m) : exp(metrics_loss(&m)));
    if (ok)
        log_info("step %zu of %zu: validation loss %.4f%s%s", trainer_state(t->trainer)->step,
                 h->steps, metrics_loss(&m), figure, best ? ", the best so far" : "");
    metrics_release(&m);
    return ok && save_checkpoint(t, err) &&
           (!best || !loop->publishes_early || loop->publish(t, err));
}

static bool train(struct training *t, const struct training_loop *loop, struct error *err)
{
    for (;;) {
        if (validation_is_due(trainer_state(t->trainer), loop) && !validate(t, loop, err))
            return false;
        if (trainer_is_finished(t->trainer))
            return true;
        if (clock_seconds() >= t->next_checkpoint_at && !save_checkpoint(t, err))
            return false;
        if (!take_step(t, err))
            return false;
    }
}

static bool add_figure(json_t *report, const char *name, double value)
{
    return json_object_set_new(report, name, json_real(value)) == 0;
}

static size_t examples_held_out(const struct training *t)
{
    return t->split.validation.count - t->split.borrowed;
}

struct score {
    double loss, macro_f1;
};

/* Scores the best weights on what they never trained on. A label that is not among it counts as 0.
 */
static bool score_best(struct training *t, struct score *score, struct error *err)
{
    const struct trainer_state *s = trainer_state(t->trainer);
    struct subset held_out = {t->split.validation.examples, examples_held_out(t)};
    bool complete = t->split.borrowed == 0 && census_labels_in_use(&t->census) == t->labels.count;
    struct metrics m = {0};

    *score = (struct score){s->best_loss, s->best_macro_f1};
    if (complete || held_out.count == 0)
        return true;
    t->activity = "validating: ";

    bool ok = trainer_restore_best(t->trainer, err) &&
              trainer_evaluate(t->trainer, &m, subset_examples(held_out), err);
    if (ok)
        *score = (struct score){metrics_loss(&m), metrics_macro_f1_of_all(&m)};
    metrics_release(&m);
    return ok;
}

static json_t *make_report(const struct training *t, struct score score, struct error *err)
{
    const struct trainer_state *s = trainer_state(t->trainer);
    const struct run_statistics *run = &t->statistics;
    double speed = run->tokens > 0 ? (double)run->tokens / run->training_seconds : 0;
    bool validated = s->validations > 0;
    json_t *report = json_pack(
        "{sI sI sI sI}", "programs", (json_int_t)t->programs, "held_out",
        (json_int_t)(t->coverage ? t->coverage->held_out : examples_held_out(t)), "steps",
        (json_int_t)s->step, "best_step", (json_int_t)(validated ? s->best_step : s->step));
    bool scored = validated && examples_held_out(t) > 0;
    bool ok = !scored || add_figure(report, "validation_loss", score.loss);

    if (ok && scored && t->labels.count > 0)
        ok = add_figure(report, "validation_macro_f1", score.macro_f1);
    if (ok && add_figure(report, "tokens_per_second", speed) &&
        training_report_truncated(report, t))
        return report;
    json_decref(report);
    error_no_memory(err);
    return NULL;
}

json_t *training_run(struct training *t, const struct training_loop *loop, struct error *err)
{
    const struct trainer_state *state = trainer_state(t->trainer);
    struct score score;

    t->statistics.started_at = clock_seconds();
    t->next_checkpoint_at = t->statistics.started_at + seconds_between_checkpoints;
    log_info("training for up to %zu steps of %zu %s at a rate of %.3g; %zu %s are held out",
             h->steps, h->batch, examples_noun(t), h->learning_rate, examples_held_out(t),
             examples_noun(t));
    if (train(t, loop, err) && score_best(t, &score, err))
        return loop->publish(t, err) && file_remove(t->checkpoint, err) ? make_report(t, score, err)
                                                                        : NULL;

    struct error cause = *err;
    if (state->diverged)
        error_set(err, cause.kind, "%s: try a lower --learning-rate, with --overwrite",
                  cause.message);
    else if (cause.kind == ERROR_CANCELLED && save_checkpoint(t, err))
        error_set(
            err, ERROR_CANCELLED,
            "stopped after step %zu; the same command, without --overwrite, goes on from there",
            state->step);
    return NULL;
}
