/*
 * The objective that teaches what the kernel does with a call. An example's loss has two parts:
 *
 * - The binary cross-entropy of each function's logit, summed. A program's logit is the logsumexp
 *   of its calls', since any one of them may have reached the function.
 * - The squared distance from the sum of its calls' vectors to the sum of its functions' codes,
 *   both divided by the number of calls. A code is a row of random signs times the function's IDF,
 *   so the angle between two vectors is about that between two weighted sets of functions.
 */
#include "trainer.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/random.h"
#include "syzencoder/encoder/wide_head.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Of the values in a wanted vector. The mean of a few normalised states can just reach it. */
static const double wanted_deviation = 0.4;

struct coverage_objective {
    struct objective base;
    const struct coverage_set *set;
    double vector_weight;
    struct wide_head head; /* with a row for each call of a pass */
    struct pages memory;
    float *codes;  /* [functions][hidden] */
    float *shares; /* [functions]: the example's targets, spelt out; all zero between examples */
};

/* e^x for x <= 0, with a floor, since subnormal gradients would slow the matmuls. */
static float decay(float x)
{
    return expf(x > -30 ? x : -30);
}

/* `logits` is [calls] with a stride. Returns their logsumexp, and leaves their softmax. */
static float pool_logits(float *logits, size_t calls, size_t stride)
{
    float largest = logits[0], sum = 0;

    for (size_t i = 1; i < calls; i++)
        largest = logits[i * stride] > largest ? logits[i * stride] : largest;
    for (size_t i = 0; i < calls; i++)
        sum += logits[i * stride] = decay(logits[i * stride] - largest);
    for (size_t i = 0; i < calls; i++)
        logits[i * stride] /= sum;
    return largest + logf(sum);
}

/* Replaces an example's logits[calls][functions] with the gradient of `weight` times the result. */
static double function_loss(struct coverage_objective *c, float *logits, size_t calls,
                            const struct coverage_target *target, float weight)
{
    size_t functions = c->set->function_count;
    double loss = 0;

    for (size_t i = 0; i < target->count; i++)
        c->shares[target->reached[i].row] = target->reached[i].share;
    for (size_t f = 0; f < functions; f++) {
        float logit = calls > 1 ? pool_logits(logits + f, calls, functions) : logits[f];
        float tail = decay(-fabsf(logit)), probability = (logit > 0 ? 1 : tail) / (1 + tail);
        float gradient = weight * (probability - c->shares[f]);

        /* Most functions are far off, and there the logarithm changes nothing. */
        loss += (tail < 1e-4F ? tail : log1pf(tail)) + logit * ((float)(logit > 0) - c->shares[f]);
        for (size_t i = 0; i < calls; i++)
            logits[i * functions + f] = calls > 1 ? gradient * logits[i * functions + f] : gradient;
        c->shares[f] = 0;
    }
    return loss;
}

/* Sets gradients[calls][hidden] to that of `weight` times the result. */
static double vector_loss(const struct coverage_objective *c, float *gradients,
                          const float *vectors, size_t calls, const struct coverage_target *target,
                          float weight)
{
    size_t hidden = c->head.weights.inputs;
    float *miss = gradients;

    floats_mean(miss, vectors, calls, hidden);
    for (size_t i = 0; i < target->count; i++) {
        const float *code = c->codes + target->reached[i].row * hidden;
        float share = target->reached[i].share / (float)calls;

        for (size_t k = 0; k < hidden; k++)
            miss[k] -= share * code[k];
    }

    double loss = c->vector_weight * floats_dot(miss, miss, hidden);
    for (size_t k = 0; k < hidden; k++)
        gradients[k] = 2 * (float)c->vector_weight * weight * miss[k] / (float)calls;
    for (size_t i = 1; i < calls; i++)
        memcpy(gradients + i * hidden, gradients, hidden * sizeof *gradients);
    return loss;
}

static bool coverage_score(struct objective *objective, struct metrics *metrics,
                           const struct pass *pass, double weight, struct error *err)
{
    struct coverage_objective *c = CONTAINER_OF(objective, struct coverage_objective, base);
    const struct wide_head *head = &c->head;
    size_t hidden = head->weights.inputs, first = 0;
    struct examples examples = pass->examples;

    for (size_t i = 0; i < pass->batch->count; i++) {
        struct span rows = pass->batch->sequences[i];

        floats_mean(head->inputs + i * hidden, pass->states + rows.start * hidden,
                    span_length(rows), hidden);
    }
    if (!wide_head_forward(head, pass->batch->count, err))
        return false;
    for (const struct example *example = examples.list; example < examples.list + examples.count;
         example++) {
        const struct coverage_target *target = &c->set->targets[example->number];
        size_t calls = example_sequences(example);

        metrics->total_loss +=
            function_loss(c, head->logits + first * head->weights.outputs, calls, target,
                          (float)weight) +
            vector_loss(c, head->input_gradients + first * hidden, head->inputs + first * hidden,
                        calls, target, (float)weight);
        first += calls;
    }
    if (weight == 0)
        return true;
    if (!wide_head_backward(head, pass->batch->count, err))
        return false;
    for (size_t i = 0; i < pass->batch->count; i++)
        pass_mean_backward(pass, i, head->input_gradients + i * hidden, hidden);
    return true;
}

static void coverage_free(struct objective *objective)
{
    struct coverage_objective *c = CONTAINER_OF(objective, struct coverage_objective, base);

    pages_unmap(&c->memory);
    free(c);
}

static double inverse_frequency(const struct coverage_set *set, size_t row)
{
    return log((double)set->table.programs / (double)set->functions[row].programs);
}

/* What gives the wanted vectors their deviation. The codes are as good as orthogonal. */
static double code_scale(const struct coverage_set *set, struct examples training)
{
    double squares = 0;

    for (const struct example *example = training.list; example < training.list + training.count;
         example++) {
        const struct coverage_target *target = &set->targets[example->number];

        for (size_t i = 0; i < target->count; i++) {
            double length = inverse_frequency(set, target->reached[i].row) *
                            target->reached[i].share / (double)example_sequences(example);

            squares += length * length;
        }
    }
    return squares > 0 ? wanted_deviation / sqrt(squares / (double)training.count) : 0;
}

/* The signs derive from the name alone, so they hold when a model goes on with other data. */
static void draw_codes(struct coverage_objective *c, double scale)
{
    size_t hidden = c->head.weights.inputs;

    for (size_t row = 0; row < c->set->function_count; row++) {
        const char *name = c->set->functions[row].name;
        struct digest digest = digest_of(name, strlen(name));
        float size = (float)(scale * inverse_frequency(c->set, row));
        struct random random;

        memcpy(&random.state, digest.bytes, sizeof random.state);
        for (size_t k = 0; k < hidden; k++)
            c->codes[row * hidden + k] = random_next(&random) & 1 ? size : -size;
    }
}

static struct plain_linear linear_of(const struct parameter_group *head, float *memory)
{
    struct shape shape = head->layout.tensors[0].shape;

    return (struct plain_linear){memory, memory + shape_size(shape), shape.rows, shape.columns};
}

static struct objective *coverage_new(const struct trainer *trainer, const struct coverage_set *set,
                                      struct examples training, double vector_weight,
                                      struct error *err)
{
    struct device *device = trainer->device;
    const struct parameter_group *group = trainer->head;
    size_t rows = device->training_tokens, hidden = device->config->hidden;
    size_t functions = set->function_count;
    struct coverage_objective *c = memory_new(1, sizeof *c, err);

    if (!c || !pages_map(&c->memory, functions * (hidden + 1) + rows * (2 * hidden + functions),
                         sizeof(float), err)) {
        free(c);
        return NULL;
    }
    c->base = (struct objective){coverage_score, .free = coverage_free};
    c->set = set;
    c->vector_weight = vector_weight;
    c->codes = c->memory.start;
    c->shares = c->codes + functions * hidden;
    c->head =
        (struct wide_head){device, linear_of(group, group->values),
                           linear_of(group, group->gradients), .inputs = c->shares + functions};
    c->head.input_gradients = c->head.inputs + rows * hidden;
    c->head.logits = c->head.input_gradients + rows * hidden;
    draw_codes(c, code_scale(c->set, training));
    return &c->base;
}

/* Starting each logit at the odds that a call reaches its function saves many steps. */
static void start_at_odds(float *bias, const struct coverage_set *set, struct examples training)
{
    size_t calls = 0;

    for (const struct example *example = training.list; example < training.list + training.count;
         example++) {
        const struct coverage_target *target = &set->targets[example->number];

        calls += example_sequences(example);
        for (size_t i = 0; i < target->count; i++)
            bias[target->reached[i].row] += target->reached[i].share;
    }
    for (size_t row = 0; row < set->function_count; row++)
        bias[row] = (float)log((bias[row] + 1.0) / ((double)calls - bias[row] + 1));
}

static void inherit_rows(struct plain_linear head, const struct coverage_set *set)
{
    for (size_t row = 0, old; row < head.outputs; row++) {
        if (!coverage_head_find(&set->earlier, set->functions[row].name, &old))
            continue;
        memcpy(head.weights + row * head.inputs, set->earlier.weights + old * head.inputs,
               head.inputs * sizeof(float));
        head.bias[row] = set->earlier.bias[old];
    }
}

bool trainer_start_coverage(struct trainer *trainer, const struct coverage_set *set,
                            struct examples training, double vector_weight, struct error *err)
{
    struct weights names = {.config = trainer->device->config, .prefix = ""};

    if (!parameters_init(trainer, &names, 0,
                         coverage_head_tensors(set->function_count, names.config->hidden), err))
        return false;

    struct plain_linear head = linear_of(trainer->head, trainer->head->values);
    start_at_odds(head.bias, set, training);
    inherit_rows(head, set);
    trainer->objective = coverage_new(trainer, set, training, vector_weight, err);
    return trainer->objective != NULL;
}
