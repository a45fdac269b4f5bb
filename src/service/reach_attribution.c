/*
 * Attribution for a classifier of kind reach. A call's logit is a sum of terms: one for each
 * feature, one for each token's part in the call's vector, and the bias. Integrating the target's
 * gradient along the path from blank calls to the real ones gives each call a gain, and a term
 * scores its value times that gain. So the scores add up, and the encoder runs only forward.
 */
#include "internal.h"

#include "syzencoder/base/floats.h"

#include <stdlib.h>

/* Of a call that reaches nothing. What the bias has above it is credited to a call's name. */
#define BLANK_LOGIT (-12.0)

enum { INTERVALS = 256 }; /* of Simpson's rule */

struct explanation {
    const struct reach_model *model;
    struct query_result *result;
    struct features features;
    size_t calls;
    bool log_odds; /* the target is the label's log-odds, and not its probability */

    double *logits; /* [calls][steps] */
    double *point;  /* [calls][steps]: the logits somewhere on the path */
    double *gains;  /* [calls][steps] */
};

/* The term of one token. Its vector is the mean of some rows of its call's window. */
static double token_term(const struct explanation *e, size_t call, size_t token, size_t step)
{
    const struct vectors *vectors = &e->result->vectors;
    size_t width = e->model->width;

    if (width == 0)
        return 0;
    return floats_dot(e->model->weights + step * width, vectors->values + token * width, width) *
           (double)span_length(vectors->fragments[token]) /
           (double)e->result->input.windows[call].count;
}

static void find_logits(struct explanation *e)
{
    struct reach_model sparse = *e->model;

    sparse.width = 0;
    for (size_t call = 0; call < e->calls; call++) {
        struct span own = e->features.calls[call], tokens = e->result->input.windows[call].tokens;
        double *logits = e->logits + call * sparse.steps;

        reach_call_logits(&sparse, logits, e->features.hashes + own.start, span_length(own), NULL);
        for (size_t step = 0; step < sparse.steps; step++) {
            for (size_t token = tokens.start; token < tokens.end; token++)
                logits[step] += token_term(e, call, token, step);
        }
    }
}

/* The target at a program's `pooled` logits. Fills `gradient`, [steps]. */
static double target_at(const struct explanation *e, double *gradient, const double *pooled)
{
    const struct reach_model *model = e->model;
    size_t label = e->result->attribution.label;
    double probabilities[REACH_MOST_STEPS + 1], others = DBL_MIN;

    reach_predict(model, probabilities, pooled);
    for (size_t i = 0; i <= model->steps; i++)
        others += i == label ? 0 : probabilities[i];

    /* The label passes the steps before its own, and fails that one. */
    double factor = e->log_odds ? 1 / others : probabilities[label];
    for (size_t step = 0; step < model->steps; step++) {
        double logit = calibration_apply(model->calibration[step], pooled[step]);
        double of_log = step < label ? sigmoid(-logit) : -sigmoid(logit);

        gradient[step] = step <= label ? factor * of_log * model->calibration[step].slope : 0;
    }
    return e->log_odds ? log(probabilities[label] + DBL_MIN) - log(others) : probabilities[label];
}

/* The target at that share of the path. Adds `weight` times its gradient to the gains. */
static double visit_point(struct explanation *e, double share, double weight)
{
    size_t steps = e->model->steps;
    double pooled[REACH_MOST_STEPS], gradient[REACH_MOST_STEPS];

    for (size_t i = 0; i < e->calls * steps; i++)
        e->point[i] = BLANK_LOGIT + share * (e->logits[i] - BLANK_LOGIT);
    reach_pool(e->model, pooled, e->point, e->calls);

    double value = target_at(e, gradient, pooled);
    for (size_t call = 0, i = 0; call < e->calls; call++) {
        for (size_t step = 0; step < steps; step++, i++)
            e->gains[i] += weight * gradient[step] * exp(e->point[i] - pooled[step]);
    }
    return value;
}

static void integrate(struct explanation *e)
{
    for (size_t i = 0; i <= INTERVALS; i++) {
        double inner = i % 2 ? 4 : 2;

        visit_point(e, (double)i / INTERVALS, (i % INTERVALS ? inner : 1) / (3.0 * INTERVALS));
    }
    e->result->attribution.steps = INTERVALS;
}

/* Shares a score among the call's tokens that stand for `text`. Returns whether there are any. */
static bool share_among_tokens(struct query_result *result, size_t call, struct span text,
                               double score)
{
    struct span tokens = result->input.windows[call].tokens;
    const struct span *offsets = result->input.tokens.offsets;
    size_t count = 0;

    for (size_t token = tokens.start; token < tokens.end; token++)
        count += spans_overlap(offsets[token], text);
    for (size_t token = tokens.start; token < tokens.end; token++) {
        if (spans_overlap(offsets[token], text))
            result->attribution.scores[token] += (float)(score / (double)count);
    }
    return count > 0;
}

/* Features see more than the form shows. What it leaves out goes to the nearest that it has. */
static void credit(struct query_result *result, size_t call, struct span text, double score)
{
    struct argument_score *argument = attribution_find_argument(result, call, text);

    if (argument)
        argument->score += score;
    if (!share_among_tokens(result, call, text, score) &&
        !(argument && share_among_tokens(result, call, argument->text, score)))
        result->attribution.scores[result->input.windows[call].tokens.end - 1] += (float)score;
}

static void score_terms(const struct explanation *e, size_t call)
{
    const struct reach_model *model = e->model;
    const double *gains = e->gains + call * model->steps;
    struct query_result *result = e->result;
    struct span tokens = result->input.windows[call].tokens, own = e->features.calls[call];
    double bias = 0;

    for (size_t step = 0; step < model->steps; step++) {
        bias += gains[step] * (model->bias[step] - BLANK_LOGIT);
        for (size_t token = tokens.start; token < tokens.end; token++)
            result->attribution.scores[token] +=
                (float)(gains[step] * token_term(e, call, token, step));
    }
    attribution_sum_arguments(result, call);
    credit(result, call, result->input.calls[call].name, bias);
    for (size_t i = own.start; i < own.end; i++) {
        const float *weights = reach_feature_weights(model, e->features.hashes[i]);
        double score = 0;

        for (size_t step = 0; weights && step < model->steps; step++)
            score += gains[step] * weights[step];
        if (weights)
            credit(result, call, e->features.sources[i], score);
    }
    attribution_sum_call(result, call);
}

/* The other calls stay as they were read, and so still name a maker that is left out. */
static void occlude(const struct explanation *e, size_t call, const double *pooled)
{
    size_t steps = e->model->steps;
    double without[REACH_MOST_STEPS], unused_gradient[REACH_MOST_STEPS];

    for (size_t step = 0; step < steps; step++) {
        double share = exp(e->logits[call * steps + step] - pooled[step]);

        without[step] = pooled[step] + log(fmax(1 - share, DBL_EPSILON));
    }
    occlusion_score_call(e->result, call,
                         e->result->attribution.score - target_at(e, unused_gradient, without));
}

static void explain(struct explanation *e, enum attribution_method method)
{
    struct attribution *out = &e->result->attribution;
    double pooled[REACH_MOST_STEPS], probabilities[REACH_MOST_STEPS + 1];

    find_logits(e);
    reach_pool(e->model, pooled, e->logits, e->calls);
    out->predicted = reach_predict(e->model, probabilities, pooled).label;
    out->baseline_score = visit_point(e, 0, 0);
    out->score = visit_point(e, 1, 0);
    if (method != METHOD_OCCLUSION)
        integrate(e);
    for (size_t call = 0; call < e->calls; call++) {
        if (method == METHOD_OCCLUSION)
            occlude(e, call, pooled);
        else
            score_terms(e, call);
    }
}

bool reach_attribution_finish(const struct query *query, struct query_result *result,
                              struct error *err)
{
    const struct reach_model *model = query_reach(query);
    size_t calls = result->input.call_count, row_size = model->steps * sizeof(double);
    struct explanation e = {
        .model = model,
        .result = result,
        .calls = calls,
        .log_odds = query->options.method == METHOD_PROJECTION,
        .logits = memory_new(calls, row_size, err),
        .point = memory_new(calls, row_size, err),
        .gains = memory_new(calls, row_size, err),
    };
    bool ok = e.logits && e.point && e.gains &&
              features_extract(&e.features, &result->input.arguments, err);

    result->attribution.label = query->label;
    if (ok)
        explain(&e, query->options.method);
    features_release(&e.features);
    free(e.logits);
    free(e.point);
    free(e.gains);
    return ok && attribution_measure_delta(&result->attribution, result->input.tokens.count, err);
}
