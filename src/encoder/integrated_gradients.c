/*
 * An integration is a series of passes. The first few go forward only, and measure the reference,
 * the input and the baseline. Each of the rest takes some points on the straight path from baseline
 * to input, as one batch, forward and then backward.
 */
#include "quadrature.h"
#include "scoring.h"
#include "tape.h"

#include <stdlib.h>
#include <string.h>

enum subject { SUBJECT_REFERENCE, SUBJECT_INPUT, SUBJECT_BASELINE, SUBJECT_PATH };

struct integration {
    struct integrated_gradients_args plan;
    struct attribution *out;
    struct target target;
    enum subject subject;
    size_t slice; /* within the pass: each layer forward, then each backward */
    size_t steps_done;
    double *sums;     /* [tokens] */
    double *gradient; /* [hidden] */
    float *pooled;    /* [hidden] */
    float *reference; /* [hidden] */
    double *factors;  /* [points_per_pass()]: what each point's gradient counts for */
};

static size_t points_per_pass(const struct integration *integration)
{
    return max_size(TAPE_BATCH_ROWS / integration->plan.input.count, 1);
}

static size_t points_in_pass(const struct integration *integration)
{
    return min_size(points_per_pass(integration),
                    integration->out->steps - integration->steps_done);
}

struct integration *integration_new(const struct integrated_gradients_args *plan,
                                    struct attribution *out, struct error *err)
{
    size_t hidden = plan->encoder->config->hidden;
    struct integration *integration = memory_new(1, sizeof *integration, err);

    if (!integration)
        return NULL;
    integration->plan = *plan;
    integration->out = out;
    integration->target = (struct target){plan->head, plan->label, NULL, hidden};
    integration->subject = plan->reference.count > 0 ? SUBJECT_REFERENCE : SUBJECT_INPUT;
    out->steps = plan->steps;

    integration->sums =
        memory_new(plan->input.count + hidden + points_per_pass(integration), sizeof(double), err);
    integration->pooled = memory_new(2 * hidden, sizeof(float), err);
    if (!integration->sums || !integration->pooled) {
        integration_free(integration);
        return NULL;
    }
    integration->gradient = integration->sums + plan->input.count;
    integration->factors = integration->gradient + hidden;
    integration->reference = integration->pooled + hidden;
    return integration;
}

void integration_free(struct integration *integration)
{
    if (!integration)
        return;
    free(integration->sums);
    free(integration->pooled);
    free(integration);
}

static void embed(const struct integration *integration, struct compute_context *ctx,
                  struct workspace *workspace, float *out, enum subject subject)
{
    const struct integrated_gradients_args *plan = &integration->plan;
    struct sequence sequence = subject == SUBJECT_REFERENCE ? plan->reference : plan->input;

    batch_clear(&workspace->batch);
    batch_add(&workspace->batch, subject == SUBJECT_BASELINE ? NULL : sequence.ids, sequence.count);
    encoder_embed(ctx, plan->encoder, out, &workspace->batch);
}

/* The path's ends are cheap to make again, so they borrow the workspace's scratch. */
struct path {
    const float *baseline;
    const float *input;
};

static struct path embed_path(const struct integration *integration, struct compute_context *ctx,
                              struct workspace *workspace)
{
    embed(integration, ctx, workspace, workspace->wide, SUBJECT_BASELINE);
    embed(integration, ctx, workspace, workspace->context, SUBJECT_INPUT);
    return (struct path){workspace->wide, workspace->context};
}

static void place_points(const struct integration *integration, struct compute_context *ctx,
                         struct workspace *workspace)
{
    struct path path = embed_path(integration, ctx, workspace);
    size_t tokens = integration->plan.input.count;
    size_t floats = tokens * integration->target.width;

    batch_clear(&workspace->batch);
    for (size_t point = 0; point < points_in_pass(integration); point++) {
        size_t step = integration->steps_done + point;
        float position = (float)gauss_legendre(step, integration->out->steps).position;
        float *states = workspace->states + point * floats;

        batch_add(&workspace->batch, NULL, tokens);
        for (size_t i = 0; i < floats; i++)
            states[i] = path.baseline[i] + position * (path.input[i] - path.baseline[i]);
    }
    clear_padding(workspace->states, integration->target.width, &workspace->batch);
}

/*
 * Replaces each point's final states with their gradient. A saturated probability has one so small
 * that floats would lose it, so it goes backward at unit size and is scaled afterwards.
 */
static void seed_gradients(struct integration *integration, struct workspace *workspace)
{
    size_t tokens = integration->plan.input.count;
    size_t hidden = integration->target.width;

    for (size_t point = 0; point < points_in_pass(integration); point++) {
        size_t step = integration->steps_done + point;
        float *states = workspace->states + point * tokens * hidden;
        double size = 1e-300;

        floats_mean(integration->pooled, states, tokens, hidden);
        target_value(&integration->target, integration->gradient, integration->pooled);
        for (size_t k = 0; k < hidden; k++)
            size = fmax(size, fabs(integration->gradient[k]));
        for (size_t k = 0; k < hidden; k++)
            states[k] = (float)(integration->gradient[k] / size);
        for (size_t token = 1; token < tokens; token++)
            memcpy(states + token * hidden, states, hidden * sizeof *states);
        integration->factors[point] =
            gauss_legendre(step, integration->out->steps).weight * size / (double)tokens;
    }
    clear_padding(workspace->states, hidden, &workspace->batch);
}

static void collect_gradients(struct integration *integration, struct compute_context *ctx,
                              struct workspace *workspace)
{
    struct path path = embed_path(integration, ctx, workspace);
    size_t hidden = integration->target.width;
    size_t points = points_in_pass(integration);
    const float *gradient = workspace->states;

    for (size_t point = 0; point < points; point++) {
        for (size_t token = 0; token < integration->plan.input.count; token++, gradient += hidden) {
            double along = floats_dot(gradient, path.input + token * hidden, hidden) -
                           floats_dot(gradient, path.baseline + token * hidden, hidden);

            integration->sums[token] += integration->factors[point] * along;
        }
    }
    integration->steps_done += points;
}

/* Two Gauss-Legendre rules share no nodes, so a finer one starts from nothing. */
static enum progress finish_or_refine(struct integration *integration, struct error *err)
{
    const struct integrated_gradients_args *plan = &integration->plan;
    struct attribution *out = integration->out;

    for (size_t token = 0; token < plan->input.count; token++) {
        out->scores[token] = (float)integration->sums[token];
        integration->sums[token] = 0;
    }
    if (!measure_delta(out, plan->input.count, err))
        return PROGRESS_FAILED;
    if (fabs(out->delta) <= plan->tolerance || out->steps >= plan->most_steps)
        return PROGRESS_DONE;
    out->steps = min_size(2 * out->steps, plan->most_steps);
    integration->steps_done = 0;
    return PROGRESS_BETWEEN_PASSES;
}

static void measure_subject(struct integration *integration, const struct workspace *workspace)
{
    struct target *target = &integration->target;
    /* The first vector measured is kept: without a reference program, the input is its own. */
    float *pooled = target->reference ? integration->pooled : integration->reference;

    floats_mean(pooled, workspace->states, workspace->batch.tokens, target->width);
    if (integration->subject == SUBJECT_REFERENCE) {
        target->reference = pooled;
    } else if (integration->subject == SUBJECT_INPUT) {
        settle_target(target, integration->out, pooled);
        integration->out->score = target_value(target, integration->gradient, pooled);
    } else {
        integration->out->baseline_score = target_value(target, integration->gradient, pooled);
    }
    integration->subject++;
}

static enum progress advance_forward(struct integration *integration, struct compute_context *ctx,
                                     struct tape *tape, struct error *err)
{
    const struct encoder *encoder = integration->plan.encoder;
    bool on_path = integration->subject == SUBJECT_PATH;

    if (integration->slice == 0 && on_path)
        place_points(integration, ctx, tape->workspace);
    else if (integration->slice == 0)
        embed(integration, ctx, tape->workspace, tape->workspace->states, integration->subject);

    if (!tape_forward(tape, ctx, encoder, integration->slice, err))
        return PROGRESS_FAILED;
    if (++integration->slice < encoder->config->layers)
        return PROGRESS_IN_PASS;

    if (on_path) {
        seed_gradients(integration, tape->workspace);
        return PROGRESS_IN_PASS;
    }
    measure_subject(integration, tape->workspace);
    integration->slice = 0;
    return PROGRESS_BETWEEN_PASSES;
}

enum progress integration_advance(struct integration *integration, struct compute_context *ctx,
                                  struct tape *tape, struct error *err)
{
    const struct encoder *encoder = integration->plan.encoder;
    size_t layers = encoder->config->layers;

    if (integration->slice < layers)
        return advance_forward(integration, ctx, tape, err);

    size_t layer = 2 * layers - ++integration->slice;
    if (!tape_backward(tape, ctx, encoder, layer, err))
        return PROGRESS_FAILED;
    if (layer > 0)
        return PROGRESS_IN_PASS;

    collect_gradients(integration, ctx, tape->workspace);
    integration->slice = 0;
    if (integration->steps_done < integration->out->steps)
        return PROGRESS_BETWEEN_PASSES;
    return finish_or_refine(integration, err);
}
