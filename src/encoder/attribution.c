/* Projection and integrated gradients. */
#include "device_ops.h"
#include "quadrature.h"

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
    size_t steps_done;  /* the rule's nodes that have their gradients */

    /* Taken at the first slice, as a request may have thousands of these waiting. */
    struct quadrature rule;
    double *slopes; /* [steps_done][tokens]: each token's part of a node's slope */
    size_t slope_capacity;
    double *gradient; /* [hidden] */
    double *scales;   /* [most_points]: what each point's gradient was divided by */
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
    return ig;
}

static bool choose_rule(struct integrated_gradients *ig, struct error *err)
{
    const struct integrated_gradients_args *args = &ig->args;

    if (args->tolerance > 0 && args->most_steps >= 3)
        return quadrature_simpson(&ig->rule, max_size((args->steps - 1) / 2, 1), err);
    return quadrature_gauss_legendre(&ig->rule, args->steps, err);
}

static bool allocate_buffers(struct integrated_gradients *ig, struct error *err)
{
    size_t tokens = ig->args.input.count, hidden = ig->target.width, points = ig->most_points;

    ig->gradient = memory_new(hidden + points + points * tokens, sizeof(double), err);
    ig->reference = memory_new(hidden + points + points * hidden, sizeof(float), err);
    if (!ig->gradient || !ig->reference)
        return false;
    ig->scales = ig->gradient + hidden;
    ig->pass.dots = ig->scales + points;
    ig->alphas = ig->reference + hidden;
    return choose_rule(ig, err);
}

static void release_buffers(struct integrated_gradients *ig)
{
    quadrature_release(&ig->rule);
    free(ig->slopes);
    free(ig->gradient);
    free(ig->reference);
    ig->slopes = ig->gradient = NULL;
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
    pass->points = min_size(ig->most_points, ig->rule.count - ig->steps_done);
    pass->alphas = ig->alphas;
    for (size_t p = 0; p < pass->points; p++)
        ig->alphas[p] = (float)ig->rule.nodes[ig->steps_done + p].at;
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

        ig->rule.nodes[ig->steps_done + p].value = target_value(&ig->target, ig->gradient, pooled);
        for (size_t k = 0; k < hidden; k++)
            size = fmax(size, fabs(ig->gradient[k]));
        for (size_t k = 0; k < hidden; k++)
            pooled[k] = (float)(ig->gradient[k] / size);
        ig->scales[p] = size / (double)ig->args.input.count;
    }
}

/* They are kept, as a node's weight changes when the rule is refined around it. */
static bool keep_slopes(struct integrated_gradients *ig, struct error *err)
{
    size_t tokens = ig->args.input.count;
    double *slopes =
        memory_grow(ig->slopes, &ig->slope_capacity, ig->rule.count * tokens, sizeof *slopes, err);

    if (!slopes)
        return false;
    ig->slopes = slopes;
    for (size_t p = 0; p < ig->pass.points; p++, ig->steps_done++) {
        double *row = slopes + ig->steps_done * tokens;

        for (size_t token = 0; token < tokens; token++) {
            row[token] = ig->scales[p] * ig->pass.dots[p * tokens + token];
            ig->rule.nodes[ig->steps_done].slope += row[token];
        }
    }
    return true;
}

static bool integrate(struct integrated_gradients *ig, struct error *err)
{
    size_t tokens = ig->args.input.count;

    for (size_t token = 0; token < tokens; token++) {
        double sum = 0;

        for (size_t step = 0; step < ig->rule.count; step++)
            sum += ig->rule.nodes[step].weight * ig->slopes[step * tokens + token];
        ig->out->scores[token] = (float)sum;
    }
    ig->out->steps = ig->rule.count;
    release_buffers(ig);
    return attribution_measure_delta(ig->out, tokens, err);
}

static enum progress finish_pass(struct integrated_gradients *ig, struct error *err)
{
    if (!keep_slopes(ig, err))
        return PROGRESS_FAILED;
    if (ig->steps_done == ig->rule.count &&
        !quadrature_refine(&ig->rule, ig->args.tolerance, ig->args.most_steps, err))
        return PROGRESS_FAILED;
    if (ig->steps_done < ig->rule.count)
        return PROGRESS_BETWEEN_PASSES;
    return integrate(ig, err) ? PROGRESS_DONE : PROGRESS_FAILED;
}

enum progress integrated_gradients_advance(struct integrated_gradients *ig, struct tape *tape,
                                           struct error *err)
{
    const struct device *device = tape->device;
    struct path_pass *pass = &ig->pass;

    if (!ig->gradient && !allocate_buffers(ig, err))
        return PROGRESS_FAILED;
    if (ig->going_backward) {
        if (!device->ops->path_backward(tape, pass, err))
            return PROGRESS_FAILED;
        ig->going_backward = pass->layer > 0;
        return ig->going_backward ? PROGRESS_IN_PASS : finish_pass(ig, err);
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
