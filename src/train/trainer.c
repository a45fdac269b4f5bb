#include "trainer_private.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct trainer *trainer_new(const struct trainer_args *args, struct error *err)
{
    const struct model_config *config = args->device->config;
    float hidden = (float)config->hidden_dropout, attention = (float)config->attention_dropout;

    if (!args->hyperparameters.no_dropout &&
        !(fminf(hidden, attention) >= 0 && fmaxf(hidden, attention) < 1)) {
        error_set(err, ERROR_INVALID,
                  "the config's rates of dropout must be numbers, at least 0 and below 1");
        return NULL;
    }

    struct trainer *trainer = memory_new(1, sizeof *trainer, err);
    if (trainer)
        trainer->args = *args;
    return trainer;
}

struct trainer *trainer_new_whole(const struct trainer_args *args, const struct weights *names,
                                  const struct tensor_group *head, struct error *err)
{
    struct trainer *trainer = trainer_new(args, err);
    bool ok = trainer && parameters_init(&trainer->parameters, names, 0, 0, head, err);
    struct random random = {args->hyperparameters.seed};

    if (ok && args->model)
        ok = parameters_read(&trainer->parameters, &args->model->weights, err);
    for (size_t i = 0; ok && !args->model && i <= names->config->layers; i++)
        parameters_draw_group(&trainer->parameters.groups[i], random_next(&random));
    if (ok)
        return trainer;
    trainer_free(trainer);
    return NULL;
}

void trainer_free(struct trainer *trainer)
{
    if (!trainer)
        return;
    if (trainer->objective)
        trainer->objective->free(trainer->objective);
    learner_free(trainer->learner);
    parameters_release(&trainer->parameters);
    free(trainer);
}

size_t objective_count_examples(const struct objective *objective, struct example_iterator examples)
{
    (void)objective;
    return examples_left(examples);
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

/* Takes as many examples off `rest` as fit in a pass, and computes their final states. */
static bool forward(struct trainer *t, struct pass *pass, struct example_iterator *rest,
                    uint64_t mask_seed, struct dropouts dropouts, struct error *err)
{
    /* If only the head learns, the cache has one row for an example: its mean. */
    bool pooled = t->parameters.first_trainable > t->parameters.config->layers;

    if (!t->learner)
        t->learner = parameters_new_learner(&t->parameters, t->args.device, err);
    if (!t->learner)
        return false;

    struct batch *batch = &t->learner->batch;
    *pass = (struct pass){examples_fill_batch(rest, batch, pooled ? 1 : SIZE_MAX), batch,
                          .states = t->learner->states, .pooled = pooled};
    if (t->objective->mask)
        t->objective->mask(t->objective, pass, mask_seed);
    if (t->frozen && !frozen_cache_read(t->frozen, t->learner->input, pass->examples, err))
        return false;
    return learner_forward(t->learner, dropouts, err);
}

static struct dropouts dropouts_for(const struct trainer *trainer, uint64_t seed)
{
    const struct model_config *config = trainer->parameters.config;

    if (trainer->args.hyperparameters.no_dropout)
        return (struct dropouts){0};
    return (struct dropouts){{(float)config->hidden_dropout, random_branch(seed, 0)},
                             {(float)config->attention_dropout, random_branch(seed, 1)}};
}

static bool diverge(struct trainer *trainer, size_t step, struct error *err)
{
    trainer->state.diverged = true;
    return error_set(err, ERROR_SYSTEM, "training diverged at step %zu", step);
}

bool trainer_step(struct trainer *trainer, struct step_metrics *metrics,
                  struct example_iterator examples, struct error *err)
{
    const struct hyperparameters *h = &trainer->args.hyperparameters;
    struct objective *objective = trainer->objective;
    size_t step = trainer->state.step;
    uint64_t seed = random_branch(random_branch(h->seed, SEED_FOR_STEPS), step);
    double weight = 1 / (double)objective->count_targets(objective, examples);
    struct pass pass;

    *metrics = (struct step_metrics){.learning_rate = optimizer_learning_rate(h, step)};
    for (size_t i = 0; examples_left(examples) > 0; i++) {
        struct dropouts dropouts = dropouts_for(trainer, random_branch(seed, i));

        if (!forward(trainer, &pass, &examples, seed, dropouts, err) ||
            !objective->learn(objective, &metrics->loss, &pass, weight, err) ||
            !learner_backward(trainer->learner, err))
            return false;
        /* Not the batch's rows, of which a head that learns alone has one for each example. */
        for (const struct example *example; (example = examples_next(&pass.examples));)
            metrics->tokens += example->count;
        if (!pass_report(trainer->args.after_pass, examples.next, examples.end, err))
            return false;
    }
    if (!learner_collect_gradients(trainer->learner, err))
        return false;
    if (!optimizer_step(trainer))
        return diverge(trainer, step + 1, err);
    trainer->state.step++;
    return learner_reload(trainer->learner, err);
}

bool trainer_evaluate(struct trainer *trainer, struct metrics *metrics,
                      struct example_iterator examples, struct error *err)
{
    struct objective *objective = trainer->objective;
    uint64_t seed = trainer->args.hyperparameters.seed;
    struct pass pass;
    bool ok = metrics_init(metrics, objective, examples, err);

    while (ok && examples_left(examples) > 0) {
        ok = forward(trainer, &pass, &examples, seed, (struct dropouts){0}, err) &&
             objective->measure(objective, metrics, &pass, err) &&
             pass_report(trainer->args.after_pass, examples.next, examples.end, err);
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
    for (size_t i = trainer->parameters.first_trainable; i < trainer->parameters.count; i++) {
        const struct parameter_group *group = &trainer->parameters.groups[i];

        memcpy(group->best, group->values, group->layout.floats * sizeof(float));
    }
    return true;
}

const struct trainer_state *trainer_state(const struct trainer *trainer)
{
    return &trainer->state;
}

bool trainer_is_finished(const struct trainer *trainer)
{
    const struct hyperparameters *h = &trainer->args.hyperparameters;

    return trainer->state.step >= h->steps ||
           (h->patience > 0 && trainer->state.without_progress >= h->patience);
}

static const float *best_values(const struct trainer *trainer, const struct parameter_group *group)
{
    return trainer->state.validations > 0 ? group->best : group->values;
}

const float *trainer_best_head(const struct trainer *trainer)
{
    return best_values(trainer, parameters_head(&trainer->parameters));
}

bool trainer_save_weights(const struct trainer *trainer, const char *path,
                          const struct coverage_head *other_head, json_t *metadata,
                          struct error *err)
{
    struct tensor_group head = other_head
                                   ? coverage_head_tensors(other_head->count, other_head->width)
                                   : parameters_head(&trainer->parameters)->layout;
    struct tensor_list list = {0};

    for (size_t i = 0; i + 1 < trainer->parameters.count; i++) {
        const struct parameter_group *group = &trainer->parameters.groups[i];

        tensor_group_list(&group->layout, &list, best_values(trainer, group));
    }
    tensor_group_list(&head, &list, other_head ? other_head->weights : trainer_best_head(trainer));
    file_sweep_beside(path);

    bool ok = safetensors_write(path, &list, metadata, err);
    tensor_list_release(&list);
    return ok;
}
