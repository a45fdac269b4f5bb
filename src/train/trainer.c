#include "trainer.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void trainer_release(struct trainer *trainer)
{
    if (trainer->objective)
        trainer->objective->free(trainer->objective);
    learner_free(trainer->learner);
    for (struct parameter_group *group = trainer->groups; group && group <= trainer->head; group++)
        pages_unmap(&group->memory);
    free(trainer->groups);
    free(trainer->layers);
    *trainer = (struct trainer){0};
}

static size_t count_targets(const struct objective *objective, struct examples examples)
{
    return objective->count_masked ? objective->count_masked(objective, examples) : examples.count;
}

bool metrics_init(struct metrics *metrics, const struct objective *objective,
                  struct examples examples, struct error *err)
{
    size_t labels = objective->label_count;

    *metrics = (struct metrics){count_targets(objective, examples), .label_count = labels,
                                .confusion = memory_new(labels * labels, sizeof(size_t), err)};
    return metrics->confusion != NULL;
}

void pass_mean_backward(const struct pass *pass, size_t sequence, const float *gradient,
                        size_t hidden)
{
    size_t tokens = span_length(pass->batch->sequences[sequence]);
    float *states = pass->states + pass->batch->sequences[sequence].start * hidden;

    for (size_t k = 0; k < hidden; k++)
        states[k] = gradient[k] / (float)tokens;
    for (size_t token = 1; token < tokens; token++)
        memcpy(states + token * hidden, states, hidden * sizeof *states);
}

/* Takes as many examples from `first` on as fit in a pass, and computes their final states. */
static bool forward(struct trainer *t, struct pass *pass, struct examples examples, size_t first,
                    uint64_t mask_seed, struct dropouts dropouts, struct error *err)
{
    /* If only the head learns, the cache has one row for an example: its mean. */
    bool pooled = t->first_trainable > t->device->config->layers;

    if (!t->learner && !parameters_make_learner(t, err))
        return false;

    struct batch *batch = &t->learner->batch;
    *pass = (struct pass){examples_fill_batch(examples, first, batch, pooled ? 1 : SIZE_MAX), batch,
                          .states = t->learner->states, .pooled = pooled};
    if (t->objective->mask)
        t->objective->mask(t->objective, pass, mask_seed);
    return (t->first_trainable == 0 ||
            frozen_cache_read(t->frozen, t->learner->input, pass->examples, err)) &&
           learner_forward(t->learner, dropouts, err);
}

static struct dropouts dropouts_for(const struct trainer *trainer, uint64_t seed)
{
    const struct model_config *config = trainer->device->config;

    if (trainer->hyperparameters.no_dropout)
        return (struct dropouts){0};
    return (struct dropouts){{(float)config->hidden_dropout, random_branch(seed, 0)},
                             {(float)config->attention_dropout, random_branch(seed, 1)}};
}

static bool diverge(struct trainer *trainer, size_t step, struct error *err)
{
    trainer->state.diverged = true;
    return error_set(err, ERROR_SYSTEM, "training diverged at step %zu", step);
}

bool trainer_step(struct trainer *trainer, struct step_metrics *metrics, struct examples examples,
                  struct error *err)
{
    const struct hyperparameters *h = &trainer->hyperparameters;
    struct objective *objective = trainer->objective;
    size_t step = trainer->state.step;
    uint64_t seed = random_branch(random_branch(h->seed, SEED_FOR_STEPS), step);
    double weight = 1 / (double)count_targets(objective, examples);
    struct metrics sum = {0};
    struct pass pass;

    *metrics = (struct step_metrics){.learning_rate = optimizer_learning_rate(h, step)};
    for (size_t i = 0, done = 0; done < examples.count; i++) {
        struct dropouts dropouts = dropouts_for(trainer, random_branch(seed, i));

        if (!forward(trainer, &pass, examples, done, seed, dropouts, err) ||
            !objective->score(objective, &sum, &pass, weight, err) ||
            !learner_backward(trainer->learner, err))
            return false;
        metrics->loss = weight * sum.total_loss;
        /* Not the batch's rows, of which a head that learns alone has one for each example. */
        for (size_t k = 0; k < pass.examples.count; k++)
            metrics->tokens += examples.list[done++].count;
        if (!pass_report(trainer->after_pass, done, examples.count, err))
            return false;
    }
    if (!learner_collect_gradients(trainer->learner, err))
        return false;
    if (!optimizer_step(trainer))
        return diverge(trainer, step + 1, err);
    trainer->state.step++;
    return learner_reload(trainer->learner, err);
}

bool trainer_evaluate(struct trainer *trainer, struct metrics *metrics, struct examples examples,
                      struct error *err)
{
    struct objective *objective = trainer->objective;
    uint64_t seed = trainer->hyperparameters.seed;
    struct pass pass = {0};
    bool ok = metrics_init(metrics, objective, examples, err);

    for (size_t done = 0; ok && done < examples.count; done += pass.examples.count) {
        ok = forward(trainer, &pass, examples, done, seed, (struct dropouts){0}, err) &&
             objective->score(objective, metrics, &pass, 0, err) &&
             pass_report(trainer->after_pass, done + pass.examples.count, examples.count, err);
    }
    return ok && (isfinite(metrics_loss(metrics)) || diverge(trainer, trainer->state.step, err));
}

bool trainer_keep_if_best(struct trainer *trainer, const struct metrics *validation)
{
    struct trainer_state *s = &trainer->state;
    double loss = metrics_loss(validation), macro_f1 = metrics_macro_f1(validation);
    bool first = s->validations++ == 0;
    bool lowest = first || loss < s->lowest_loss;
    bool best = first || macro_f1 > s->best_macro_f1 ||
                (macro_f1 == s->best_macro_f1 && loss < s->best_loss);

    s->validated_at = s->step;
    s->without_progress = best || lowest ? 0 : s->without_progress + 1;
    if (lowest)
        s->lowest_loss = loss;
    if (!best)
        return false;
    s->best_step = s->step;
    s->best_loss = loss;
    s->best_macro_f1 = macro_f1;
    for (const struct parameter_group *group = &trainer->groups[trainer->first_trainable];
         group <= trainer->head; group++)
        memcpy(group->best, group->values, group->layout.floats * sizeof(float));
    return true;
}

bool trainer_is_finished(const struct trainer *trainer)
{
    const struct hyperparameters *h = &trainer->hyperparameters;

    return trainer->state.step >= h->steps ||
           (h->patience > 0 && trainer->state.without_progress >= h->patience);
}

const float *trainer_best(const struct trainer *trainer, const struct parameter_group *group)
{
    return trainer->state.validations > 0 ? group->best : group->values;
}

bool trainer_save_weights(const struct trainer *trainer, const char *path,
                          const struct coverage_head *other_head, json_t *metadata,
                          struct error *err)
{
    struct tensor_group head = other_head
                                   ? coverage_head_tensors(other_head->count, other_head->width)
                                   : trainer->head->layout;
    struct tensor_list list = {0};

    for (const struct parameter_group *group = trainer->groups; group < trainer->head; group++)
        tensor_group_list(&group->layout, &list, trainer_best(trainer, group));
    tensor_group_list(&head, &list,
                      other_head ? other_head->weights : trainer_best(trainer, trainer->head));
    file_sweep_beside(path);
    return safetensors_write(path, &list, metadata, err);
}
