#include "loop.h"

#include "optimizer.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Branches of the seed. */
enum { FOR_ORDER = 1, FOR_STEPS };

/* Checkpoints come this often, but take no more than a twentieth of the time. */
static const double seconds_between_saves = 10, work_per_save = 20;

/* What this process has done, as opposed to the run. */
struct sitting {
    struct loop *loop;
    size_t first_step;
    size_t tokens;
    double started_at;
    double training_seconds;
    double next_save_at;
    double recent_loss;
};

size_t loop_epoch(const struct loop *loop)
{
    return divide_up(loop->split.training.count, loop->recipe.batch);
}

bool loop_identify(struct loop *loop, json_t *own, struct error *err)
{
    const struct recipe *r = &loop->recipe;

    loop->identity =
        json_pack("{so so sI sI sf sf sf sf sf sI sI sb}", "--seed",
                  json_sprintf("%zu", loop->bench.run->seed), "programs, labels or --max-tokens",
                  json_sprintf("%016" PRIx64, loop->dataset.hash), "--batch", (json_int_t)r->batch,
                  "--steps or --epochs", (json_int_t)r->steps, "--learning-rate", r->learning_rate,
                  "--warmup", r->warmup, "--weight-decay", r->weight_decay, "--clip", r->clip,
                  "--validation", r->validation, "--validate-every", (json_int_t)r->validate_every,
                  "--patience", (json_int_t)r->patience, "--no-dropout", r->no_dropout);

    bool ok = json_object_update(loop->identity, own) == 0 || error_no_memory(err);
    json_decref(own);
    return ok;
}

bool loop_digest(const struct loop *loop, struct digest *out, struct error *err)
{
    char *text = json_dumps(loop->identity, JSON_COMPACT | JSON_SORT_KEYS);

    if (!text)
        return error_no_memory(err);
    *out = digest_of(text, strlen(text));
    free(text);
    return true;
}

static bool has_checkpoint(const struct loop *loop)
{
    return access(loop->checkpoint, F_OK) == 0;
}

static bool save(const struct loop *loop, struct error *err)
{
    return checkpoint_save(loop->checkpoint, loop->identity, &loop->standing,
                           &loop->network.parameters, err);
}

static bool check_dropout(const struct loop *loop, struct error *err)
{
    const struct model_config *config = loop->network.config;
    float hidden = (float)config->hidden_dropout, attention = (float)config->attention_dropout;

    return loop->recipe.no_dropout ||
           (fminf(hidden, attention) >= 0 && fmaxf(hidden, attention) < 1) ||
           error_set(err, ERROR_INVALID,
                     "the config's rates of dropout must be numbers, at least 0 and below 1");
}

bool loop_resume(struct loop *loop, bool start_over, struct error *err)
{
    /* First, or the checkpoint of a run that cannot start would be in the corrected run's way. */
    if (!check_dropout(loop, err))
        return false;
    file_sweep_beside(loop->checkpoint);
    /* Saving at once shows that saving works, before hours depend on it. */
    if (start_over || !has_checkpoint(loop))
        return save(loop, err);
    if (!checkpoint_load(loop->checkpoint, loop->identity, &loop->standing,
                         &loop->network.parameters, err))
        return error_prefix(err, "cannot resume (--overwrite starts again)");
    log_info("resuming from step %zu of %zu", loop->standing.step, loop->recipe.steps);
    return true;
}

static bool save_on_time(struct sitting *sitting, bool now, struct error *err)
{
    double start = clock_seconds();

    if (!now && start < sitting->next_save_at)
        return true;
    if (!save(sitting->loop, err))
        return false;

    double end = clock_seconds();
    sitting->next_save_at = end + fmax(seconds_between_saves, work_per_save * (end - start));
    return true;
}

static bool pulse(struct sitting *sitting, const struct lesson *lesson, struct error *err)
{
    struct loop *loop = sitting->loop;
    size_t step = loop->standing.step;
    double within = 1 - (double)lesson->rest.count / (double)lesson->whole.count;
    double seconds = clock_seconds() - sitting->started_at;
    double steps_per_second = ((double)(step - sitting->first_step) + within) / seconds;
    size_t left = (size_t)(((double)(loop->recipe.steps - step) - within) / steps_per_second);

    return workbench_pulse(
        &loop->bench, err,
        "step %zu of %zu: loss %.4f, %.0f tokens/s, at most %zu:%02zu:%02zu left", step + 1,
        loop->recipe.steps,
        step > sitting->first_step ? sitting->recent_loss : lesson->loss / within,
        (double)sitting->tokens / seconds, left / 3600, left / 60 % 60, left % 60);
}

static struct dropouts dropouts_for(const struct loop *loop, uint64_t seed)
{
    const struct model_config *config = loop->network.config;

    if (loop->recipe.no_dropout)
        return (struct dropouts){0};
    return (struct dropouts){{(float)config->hidden_dropout, random_branch(seed, 0)},
                             {(float)config->attention_dropout, random_branch(seed, 1)}};
}

static bool take_step(struct sitting *sitting, struct error *err)
{
    struct loop *loop = sitting->loop;
    size_t step = loop->standing.step, seed = loop->bench.run->seed;
    struct selection batch =
        split_batch(&loop->split, step, loop->recipe.batch, random_branch(seed, FOR_ORDER));
    struct lesson lesson = {batch, batch,
                            .seed = random_branch(random_branch(seed, FOR_STEPS), step)};
    double start = clock_seconds();

    for (size_t pass = 0; lesson.rest.count > 0; pass++) {
        lesson.dropouts = dropouts_for(loop, random_branch(lesson.seed, pass));
        if (!loop->task->learn(loop, &lesson, err))
            return false;
        sitting->tokens += loop->network.learner->batch.tokens;
        if (!pulse(sitting, &lesson, err))
            return false;
    }
    if (!learner_collect_gradients(loop->network.learner, err) ||
        !optimizer_step(&loop->network.parameters, loop->network.learner, &loop->recipe, step,
                        err) ||
        !learner_reload(loop->network.learner, err))
        return false;

    double steps_averaged = fmin((double)(step - sitting->first_step + 1), 50);
    sitting->recent_loss += (lesson.loss - sitting->recent_loss) / steps_averaged;
    sitting->training_seconds += clock_seconds() - start;
    log_debug("step %zu: loss %.7g at a rate of %.7g", step + 1, lesson.loss,
              optimizer_rate(&loop->recipe, step));
    loop->standing.step++;
    return true;
}

static bool validation_is_due(const struct loop *loop)
{
    const struct standing *s = &loop->standing;

    if (loop->split.validation.count == 0 || (s->validations > 0 && s->validated_at == s->step))
        return false;
    return s->step == loop->recipe.steps ||
           (s->step > 0 ? s->step % loop->recipe.validate_every == 0 : loop->start_competes);
}

/* Returns whether these are the best weights so far. */
static bool record(struct standing *s, struct verdict verdict)
{
    bool first = s->validations++ == 0;
    bool lowest = first || verdict.loss < s->lowest_loss;
    bool best = first || verdict.macro_f1 > s->best.macro_f1 ||
                (verdict.macro_f1 == s->best.macro_f1 && verdict.loss < s->best.loss);

    s->validated_at = s->step;
    s->fruitless = best || lowest ? 0 : s->fruitless + 1;
    if (lowest)
        s->lowest_loss = verdict.loss;
    if (best) {
        s->best = verdict;
        s->best_step = s->step;
    }
    return best;
}

static bool validate(struct sitting *sitting, struct error *err)
{
    struct loop *loop = sitting->loop;
    size_t step = loop->standing.step;
    struct verdict verdict;

    if (!loop->task->validate(loop, &verdict, err))
        return false;
    if (!isfinite(verdict.loss))
        return error_set(err, ERROR_SYSTEM, DIVERGED_MESSAGE, step);

    bool best = record(&loop->standing, verdict);
    log_info("step %zu of %zu: validation loss %.4f, %s %.4f%s", step, loop->recipe.steps,
             verdict.loss, loop->task->classifies ? "macro-F1" : "perplexity",
             loop->task->classifies ? verdict.macro_f1 : exp(verdict.loss),
             best ? ", the best so far" : "");
    if (best)
        parameters_keep_as_best(&loop->network.parameters);
    return save_on_time(sitting, true, err) &&
           (!best || !loop->task->publishes_early || loop->task->publish(loop, err));
}

static bool has_ended(const struct loop *loop)
{
    const struct recipe *recipe = &loop->recipe;

    return loop->standing.step >= recipe->steps ||
           (recipe->patience > 0 && loop->standing.fruitless >= recipe->patience);
}

static bool train(struct sitting *sitting, struct error *err)
{
    for (;;) {
        if (validation_is_due(sitting->loop) && !validate(sitting, err))
            return false;
        if (has_ended(sitting->loop))
            return true;
        if (!save_on_time(sitting, false, err) || !take_step(sitting, err))
            return false;
    }
}

static bool finish(struct loop *loop, struct error *err)
{
    if (loop->standing.validations == 0) {
        loop->standing.best_step = loop->standing.step;
        parameters_keep_as_best(&loop->network.parameters);
    }
    return loop->task->publish(loop, err) && file_remove(loop->checkpoint, err);
}

static bool add_figure(json_t *report, const char *name, double value)
{
    return json_object_set_new(report, name, json_real(value)) == 0;
}

static json_t *report(const struct sitting *sitting, struct error *err)
{
    const struct loop *loop = sitting->loop;
    const struct standing *s = &loop->standing;
    double speed = sitting->tokens > 0 ? (double)sitting->tokens / sitting->training_seconds : 0;
    json_t *json = json_pack("{sI sI sI sI}", "programs", (json_int_t)loop->dataset.count,
                             "held_out", (json_int_t)loop->split.validation.count, "steps",
                             (json_int_t)s->step, "best_step", (json_int_t)s->best_step);
    bool ok = s->validations == 0 || add_figure(json, "validation_loss", s->best.loss);

    if (ok && s->validations > 0 && loop->task->classifies)
        ok = add_figure(json, "validation_macro_f1", s->best.macro_f1);
    if (ok && add_figure(json, "tokens_per_second", speed))
        return json;
    json_decref(json);
    error_no_memory(err);
    return NULL;
}

json_t *loop_run(struct loop *loop, struct error *err)
{
    double now = clock_seconds();
    struct sitting sitting = {loop, loop->standing.step, .started_at = now,
                              .next_save_at = now + seconds_between_saves};

    if (!network_start(&loop->network, loop->bench.device, err))
        return NULL;
    log_info(
        "training for up to %zu steps of %zu programs at a rate of %.3g; %zu programs are held out",
        loop->recipe.steps, loop->recipe.batch, loop->recipe.learning_rate,
        loop->split.validation.count);
    if (train(&sitting, err))
        return finish(loop, err) ? report(&sitting, err) : NULL;
    if (err->kind == ERROR_CANCELLED && save(loop, err))
        error_set(
            err, ERROR_CANCELLED,
            "stopped after step %zu; the same command, without --overwrite, goes on from there",
            loop->standing.step);
    return NULL;
}

void loop_release(struct loop *loop)
{
    json_decref(loop->identity);
    free(loop->checkpoint);
    network_release(&loop->network);
    workbench_release(&loop->bench);
    split_release(&loop->split);
    dataset_release(&loop->dataset);
}
