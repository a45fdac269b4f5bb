/* Projection and integrated gradients. */
#include "device_ops.h"

#include "syzencoder/base/floats.h"

#include <stdlib.h>

void attribution_resolve_target(struct attribution *out, struct target *target, const float *pooled)
{
    double probabilities[HEAD_MOST_CLASSES];

    if (target->head) {
        out->predicted = head_predict(target->head, probabilities, pooled);
        out->label = target->label =
            target->label == LABEL_PREDICTED ? out->predicted : target->label;
    } else if (!target->reference) {
        target->reference = pooled;
    }
}

bool attribution_measure_delta(struct attribution *out, size_t count, struct error *err)
{
    out->delta = attribution_sum(out, (struct span){0, count}) - (out->score - out->baseline_score);
    return isfinite(out->delta) || error_set(err, ERROR_SYSTEM, NOT_FINITE_MESSAGE);
}

static double project(const double *direction, const float *vector, size_t width)
{
    double sum = 0;

    for (size_t k = 0; k < width; k++)
        sum += direction[k] * vector[k];
    return sum;
}

bool attribute_by_projection(struct attribution *out, struct target target, const float *states,
                             size_t count, struct error *err)
{
    size_t width = target.width;
    float *pooled = memory_new(width, sizeof *pooled, err);
    double *direction = memory_new(width, sizeof *direction, err);
    bool ok = pooled && direction;

    if (ok) {
        floats_mean(pooled, states, count, width);
        attribution_resolve_target(out, &target, pooled);
        out->baseline_score = target_linear_form(&target, direction, pooled);
        out->score = project(direction, pooled, width) + out->baseline_score;
        for (size_t i = 0; i < count; i++)
            out->scores[i] = (float)(project(direction, states + i * width, width) / (double)count);
        ok = attribution_measure_delta(out, count, err);
    }
    free(pooled);
    free(direction);
    return ok;
}

/* The Legendre polynomial of this degree at x, by Bonnet's recursion, and its slope. */
static double legendre(double *slope, size_t degree, double x)
{
    double previous = 1;
    double value = x;

    for (size_t n = 2; n <= degree; n++) {
        double next = ((double)(2 * n - 1) * x * value - (double)(n - 1) * previous) / (double)n;

        previous = value;
        value = next;
    }
    *slope = (double)degree * (previous - x * value) / (1 - x * x);
    return value;
}

/* Returns node `index` of the Gauss-Legendre rule with `count` nodes on [0, 1], in rising order. */
static double gauss_legendre(double *weight, size_t index, size_t count)
{
    /* From this guess, Newton's method has a root to the last digit in four steps. */
    double root = -cos(M_PI * ((double)index + 0.75) / ((double)count + 0.5));
    double slope = 0;

    for (int step = 0; step < 6; step++) {
        double value = legendre(&slope, count, root);

        root -= value / slope;
    }
    *weight = 1 / ((1 - root * root) * slope * slope);
    return (1 + root) / 2;
}

/*
 * The first three phases are one forward pass each. The last is a series of passes, forward and
 * then backward, each over as many points of the path from baseline to input as the device takes.
 */
enum phase { PHASE_REFERENCE, PHASE_INPUT, PHASE_BASELINE, PHASE_PATH };

struct integrated_gradients {
    struct integrated_gradients_args args;
    struct attribution *out;
    struct target target;
    enum phase phase;
    struct path_pass pass;
    bool going_backward;
    size_t most_points; /* in a pass */
    size_t steps_done;

    /* Taken at the first slice, as a request may have thousands of these waiting. */
    double *sums;     /* [tokens] */
    double *gradient; /* [hidden] */
    double *weights;  /* [most_points]: what each point's gradient counts for */
    float *reference; /* [hidden] */
    float *alphas;    /* [most_points] */
};

struct integrated_gradients *integrated_gradients_new(const struct integrated_gradients_args *args,
                                                      struct attribution *out, struct error *err)
{
    const struct device *device = args->encoder->device;
    struct integrated_gradients *ig = memory_new(1, sizeof *ig, err);

    if (!ig)
        return NULL;
    *ig = (struct integrated_gradients){
        .args = *args,
        .out = out,
        .target = {args->head, args->label, NULL, device->config->hidden},
        .phase = args->reference.count > 0 ? PHASE_REFERENCE : PHASE_INPUT,
        .pass.encoder = args->encoder,
        .most_points = max_size(device->path_tokens / args->input.count, 1),
    };
    out->steps = args->steps;
    return ig;
}

static bool allocate_buffers(struct integrated_gradients *ig, struct error *err)
{
    size_t tokens = ig->args.input.count, hidden = ig->target.width, points = ig->most_points;

    ig->sums = memory_new(tokens + hidden + points + points * tokens, sizeof(double), err);
    ig->reference = memory_new(hidden + points + points * hidden, sizeof(float), err);
    if (!ig->sums || !ig->reference)
        return false;
    ig->gradient = ig->sums + tokens;
    ig->weights = ig->gradient + hidden;
    ig->pass.dots = ig->weights + points;
    ig->alphas = ig->reference + hidden;
    return true;
}

static void release_buffers(struct integrated_gradients *ig)
{
    free(ig->sums);
    free(ig->reference);
    ig->sums = NULL;
    ig->reference = NULL;
}

void integrated_gradients_free(struct integrated_gradients *ig)
{
    if (ig)
        release_buffers(ig);
    free(ig);
}

static void start_pass(struct integrated_gradients *ig)
{
    struct path_pass *pass = &ig->pass;

    pass->input = ig->phase == PHASE_REFERENCE ? ig->args.reference : ig->args.input;
    if (ig->phase == PHASE_BASELINE)
        pass->input.ids = NULL;
    /* The first vector is kept: without a reference program, the input is its own. */
    pass->pooled =
        ig->target.reference || ig->target.head ? ig->alphas + ig->most_points : ig->reference;
    pass->points = 1;
    if (ig->phase != PHASE_PATH)
        return;
    pass->points = min_size(ig->most_points, ig->out->steps - ig->steps_done);
    pass->alphas = ig->alphas;
    for (size_t p = 0; p < pass->points; p++)
        ig->alphas[p] = (float)gauss_legendre(&ig->weights[p], ig->steps_done + p, ig->out->steps);
}

static void score_endpoint(struct integrated_gradients *ig)
{
    const float *pooled = ig->pass.pooled;

    if (ig->phase == PHASE_REFERENCE) {
        ig->target.reference = pooled;
    } else if (ig->phase == PHASE_INPUT) {
        attribution_resolve_target(ig->out, &ig->target, pooled);
        ig->out->score = target_value(&ig->target, ig->gradient, pooled);
    } else {
        ig->out->baseline_score = target_value(&ig->target, ig->gradient, pooled);
    }
    ig->phase++;
}

/*
 * Replaces each point's mean state with the target's gradient. A saturated probability has one so
 * small that floats would lose it, so it goes backward at unit size and is scaled afterwards.
 */
static void seed_gradients(struct integrated_gradients *ig)
{
    size_t hidden = ig->target.width;

    for (size_t p = 0; p < ig->pass.points; p++) {
        float *pooled = ig->pass.pooled + p * hidden;
        double size = 1e-300;

        target_value(&ig->target, ig->gradient, pooled);
        for (size_t k = 0; k < hidden; k++)
            size = fmax(size, fabs(ig->gradient[k]));
        for (size_t k = 0; k < hidden; k++)
            pooled[k] = (float)(ig->gradient[k] / size);
        ig->weights[p] = ig->weights[p] * size / (double)ig->args.input.count;
    }
}

static enum progress accumulate(struct integrated_gradients *ig, struct error *err)
{
    size_t tokens = ig->args.input.count;
    struct attribution *out = ig->out;

    for (size_t p = 0; p < ig->pass.points; p++) {
        for (size_t token = 0; token < tokens; token++)
            ig->sums[token] += ig->weights[p] * ig->pass.dots[p * tokens + token];
    }
    ig->steps_done += ig->pass.points;
    if (ig->steps_done < out->steps)
        return PROGRESS_BETWEEN_PASSES;

    for (size_t token = 0; token < tokens; token++) {
        out->scores[token] = (float)ig->sums[token];
        ig->sums[token] = 0;
    }
    if (!attribution_measure_delta(out, tokens, err))
        return PROGRESS_FAILED;
    if (fabs(out->delta) <= ig->args.tolerance || out->steps >= ig->args.most_steps) {
        release_buffers(ig);
        return PROGRESS_DONE;
    }
    /* Two Gauss-Legendre rules share no nodes, so a finer one starts from nothing. */
    out->steps = min_size(2 * out->steps, ig->args.most_steps);
    ig->steps_done = 0;
    return PROGRESS_BETWEEN_PASSES;
}

enum progress integrated_gradients_advance(struct integrated_gradients *ig, struct tape *tape,
                                           struct error *err)
{
    const struct device *device = tape->device;
    struct path_pass *pass = &ig->pass;

    if (!ig->sums && !allocate_buffers(ig, err))
        return PROGRESS_FAILED;
    if (ig->going_backward) {
        if (!device->ops->path_backward(tape, pass, err))
            return PROGRESS_FAILED;
        ig->going_backward = pass->layer > 0;
        return ig->going_backward ? PROGRESS_IN_PASS : accumulate(ig, err);
    }

    if (pass->layer == 0)
        start_pass(ig);
    if (!device->ops->path_forward(tape, pass, err))
        return PROGRESS_FAILED;
    if (pass->layer < device->config->layers)
        return PROGRESS_IN_PASS;
    if (ig->phase == PHASE_PATH) {
        seed_gradients(ig);
        ig->going_backward = true;
        return PROGRESS_IN_PASS;
    }
    score_endpoint(ig);
    pass->layer = 0;
    return PROGRESS_BETWEEN_PASSES;
}
