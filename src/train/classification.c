/* The objective of a classifier: cross-entropy of a linear head on the mean of the final states. */
#include "trainer_private.h"

#include "syzencoder/encoder/target.h"

#include <stdlib.h>
#include <string.h>

struct classification {
    struct objective base;
    struct head head;
    struct head_gradients gradients;
    float pooled[]; /* [hidden], and then room for one sequence's mean or for the gradient */
};

static struct classification *classification_of(struct objective *objective)
{
    return CONTAINER_OF(objective, struct classification, base);
}

/* Sets `pooled` for the example whose sequences start at `first`, and returns those. */
static struct span pool_example(struct classification *c, const struct pass *pass,
                                const struct example *example, size_t first)
{
    struct span own = {first, first + (pass->pooled ? 1 : example_sequences(example))};

    examples_pool(c->pooled, pass->batch, pass->states, own, c->head.width);
    return own;
}

static bool classification_measure(struct objective *objective, struct metrics *metrics,
                                   const struct pass *pass, struct error *err)
{
    struct classification *c = classification_of(objective);
    struct example_iterator examples = pass->examples;
    double probabilities[HEAD_MOST_CLASSES];
    size_t first = 0;

    (void)err;
    for (const struct example *example; (example = examples_next(&examples));) {
        first = pool_example(c, pass, example, first).end;

        size_t predicted = head_predict(&c->head, probabilities, c->pooled);
        metrics->confusion[example->label * metrics->label_count + predicted]++;
        metrics->total_loss += cross_entropy_of(probabilities[example->label]);
    }
    return true;
}

static bool classification_learn(struct objective *objective, double *loss, const struct pass *pass,
                                 double weight, struct error *err)
{
    struct classification *c = classification_of(objective);
    struct example_iterator examples = pass->examples;
    struct span own = {0, 0};

    (void)err;
    for (const struct example *example; (example = examples_next(&examples));) {
        own = pool_example(c, pass, example, own.end);
        *loss += weight * head_learn(&c->head, &c->gradients, example->label, weight, c->pooled);
        for (size_t k = 0; k < c->head.width; k++)
            c->gradients.pooled[k] /= (float)span_length(own);
        for (size_t i = own.start; i < own.end; i++)
            pass_mean_backward(pass, i, c->gradients.pooled, c->head.width);
    }
    return true;
}

static void classification_free(struct objective *objective)
{
    free(classification_of(objective));
}

/* `gradients` lie as head_tensors() has them, or are NULL for a head that does not learn. */
static struct objective *classification_new(const struct head *head, float *gradients,
                                            struct error *err)
{
    struct classification *c = memory_new(1, sizeof *c + 2 * head->width * sizeof(float), err);

    if (!c)
        return NULL;
    c->base = (struct objective){
        .count_targets = objective_count_examples,
        .measure = classification_measure,
        .learn = classification_learn,
        .free = classification_free,
        .label_count = head->label_count,
    };
    c->head = *head;
    if (gradients)
        c->gradients = (struct head_gradients){
            gradients, gradients + head->class_count * head->width, c->pooled + head->width};
    return &c->base;
}

bool evaluate_classifier(struct metrics *metrics, const struct encoder *encoder,
                         const struct head *head, struct example_iterator examples,
                         struct pass_callback after_pass, struct error *err)
{
    return evaluate_objective(metrics, encoder, classification_new(head, NULL, err), 0, examples,
                              after_pass, err);
}

/* What the earlier classifier changed is saved again, even where it is now frozen. */
static size_t first_saved(const struct classification_args *c)
{
    for (size_t i = 0; c->earlier && i < c->first_trainable; i++) {
        struct tensor_group layout = parameters_layout(&c->earlier->weights, i);

        if (tensor_group_count_in(&layout, c->earlier->file) > 0)
            return i;
    }
    return c->first_trainable;
}

static bool classification_set_up(struct trainer *trainer, const struct classification_args *c,
                                  struct error *err)
{
    const struct model *model = trainer->args.model;
    struct parameters *parameters = &trainer->parameters;
    size_t classes = c->labels->class_count, hidden = model->config.hidden;
    struct weights names = {.config = &model->config, .prefix = ""};
    struct tensor_group layout = head_tensors(classes, hidden);

    if (!parameters_init(parameters, &names, first_saved(c), c->first_trainable, &layout, err) ||
        !parameters_read(parameters, &model->weights, err) ||
        (c->earlier && !parameters_read(parameters, &c->earlier->weights, err)))
        return false;

    /* A new label's row stays zeros, which favours no program. */
    float *values = parameters_head(parameters)->values;
    struct head head = {values, values + classes * hidden, classes,
                        hidden, c->labels->list,           c->labels->count};
    if (c->earlier) {
        const struct head *old = &c->earlier->head;

        memcpy(head.weights, old->weights, old->class_count * hidden * sizeof *values);
        memcpy(head.bias, old->bias, old->class_count * sizeof *values);
    }
    trainer->frozen = c->frozen;
    trainer->objective = classification_new(&head, parameters_head(parameters)->gradients, err);
    return trainer->objective != NULL;
}

struct trainer *trainer_new_classification(const struct trainer_args *args,
                                           const struct classification_args *classification,
                                           struct error *err)
{
    struct trainer *trainer = trainer_new(args, err);

    if (trainer && classification_set_up(trainer, classification, err))
        return trainer;
    trainer_free(trainer);
    return NULL;
}

/* Small enough to train whole in minutes. */
static bool is_small(const struct model_config *config)
{
    return config->layers * config->hidden * (4 * config->hidden + 2 * config->intermediate) <=
           5000000;
}

size_t classification_first_trainable(const struct model_config *config)
{
    enum { SYZPILOT_LAYERS = 2 };

    return is_small(config) ? 0 : config->layers + 1 - min_size(SYZPILOT_LAYERS, config->layers);
}

void classification_defaults(struct hyperparameters *h, const struct model_config *config,
                             size_t first_trainable, size_t examples)
{
    bool head_only = first_trainable > config->layers, small = is_small(config);

    if (h->batch == 0)
        h->batch = small ? 16 : 32;
    if (h->learning_rate == 0)
        h->learning_rate = head_only ? 1e-2 : small ? 5e-4 : 1e-4;

    size_t epoch = divide_up(examples, h->batch);
    if (h->steps == 0 && h->epochs > 0)
        h->steps = (size_t)ceil(h->epochs * (double)epoch);
    if (h->steps == 0)
        h->steps = small || head_only ? min_size(max_size(12 * epoch, 600), 4000)
                                      : min_size(10 * epoch, 1000);
    if (h->validate_every == 0)
        h->validate_every = divide_up(h->steps, 20);
}
