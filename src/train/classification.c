/* The objective of a classifier: cross-entropy of a linear head on the mean of the final states. */
#include "trainer.h"

#include "syzencoder/encoder/target.h"

#include <stdlib.h>
#include <string.h>

struct classification {
    struct objective base;
    struct head head;
    struct head_gradients gradients;
    float pooled[]; /* [hidden], and then room for one sequence's mean or for the gradient */
};

static void measure(const struct classification *c, struct metrics *metrics, size_t label)
{
    double probabilities[HEAD_MOST_CLASSES];
    size_t predicted = head_predict(&c->head, probabilities, c->pooled);

    metrics->confusion[label * metrics->label_count + predicted]++;
    metrics->total_loss += cross_entropy_of(probabilities[label]);
}

static bool classification_score(struct objective *objective, struct metrics *metrics,
                                 const struct pass *pass, double weight, struct error *err)
{
    struct classification *c = CONTAINER_OF(objective, struct classification, base);
    struct span own = {0, 0}; /* an example's sequences */

    (void)err;
    for (size_t i = 0; i < pass->examples.count; i++) {
        const struct example *example = &pass->examples.list[i];

        own = (struct span){own.end, own.end + (pass->pooled ? 1 : example_sequences(example))};
        examples_pool(c->pooled, pass->batch, pass->states, own, c->head.width);
        if (weight == 0) {
            measure(c, metrics, example->label);
            continue;
        }
        metrics->total_loss +=
            head_learn(&c->head, &c->gradients, example->label, weight, c->pooled);
        for (size_t k = 0; k < c->head.width; k++)
            c->gradients.pooled[k] /= (float)span_length(own);
        for (size_t sequence = own.start; sequence < own.end; sequence++)
            pass_mean_backward(pass, sequence, c->gradients.pooled, c->head.width);
    }
    return true;
}

static void classification_free(struct objective *objective)
{
    free(CONTAINER_OF(objective, struct classification, base));
}

struct objective *classification_new(const struct head *head, float *gradients, struct error *err)
{
    struct classification *c = memory_new(1, sizeof *c + 2 * head->width * sizeof(float), err);

    if (!c)
        return NULL;
    c->base = (struct objective){classification_score, classification_free,
                                 .label_count = head->label_count};
    c->head = *head;
    if (gradients)
        c->gradients = (struct head_gradients){
            gradients, gradients + head->class_count * head->width, c->pooled + head->width};
    return &c->base;
}

/* What the earlier classifier changed is saved again, even where it is now frozen. */
static size_t first_saved(const struct classifier_file *earlier, size_t first_trainable)
{
    for (size_t i = 0; earlier && i < first_trainable; i++) {
        struct tensor_group layout = tensors_at_index(&earlier->weights, i);

        if (tensor_group_count_in(&layout, earlier->file) > 0)
            return i;
    }
    return first_trainable;
}

bool trainer_start_classification(struct trainer *trainer, const struct labels *labels,
                                  const struct classifier_file *earlier, struct error *err)
{
    struct weights names = {.config = &trainer->model->config, .prefix = ""};
    size_t classes = labels->class_count, hidden = names.config->hidden;

    if (!parameters_init(trainer, &names, first_saved(earlier, trainer->first_trainable),
                         head_tensors(classes, hidden), err) ||
        (earlier && !parameters_read(trainer, &earlier->weights, err)))
        return false;

    /* A new label's row stays zeros, which favours no program. */
    float *values = trainer->head->values;
    struct head head = {values, values + classes * hidden,    classes,
                        hidden, (struct label *)labels->list, labels->count};
    if (earlier) {
        memcpy(head.weights, earlier->head.weights,
               earlier->head.class_count * hidden * sizeof *values);
        memcpy(head.bias, earlier->head.bias, earlier->head.class_count * sizeof *values);
    }
    trainer->objective = classification_new(&head, trainer->head->gradients, err);
    return trainer->objective != NULL;
}
