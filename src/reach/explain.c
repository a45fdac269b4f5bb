#include "syzencoder/reach/explain.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/memory.h"

#include <float.h>
#include <stdlib.h>

/* Of a call that reaches nothing. What the bias has above it is credited to a call's name. */
#define BLANK_LOGIT (-12.0)

enum { INTERVALS = 256 }; /* of Simpson's rule */

/* Each is [calls][waypoints]. */
struct path {
    double *logits; /* the program's, where the path ends */
    double *point;  /* the logits somewhere on the way */
    double *gains;
};

static double token_term(const struct reach_explanation *e, size_t call, size_t token,
                         size_t waypoint)
{
    size_t width = e->model->width;

    if (width == 0)
        return 0;
    return floats_dot(e->model->weights + waypoint * width, e->vectors + token * width, width) *
           (double)span_length(e->rows[token]) / (double)e->input->windows[call].count;
}

static void find_logits(const struct reach_explanation *e, double *logits)
{
    size_t waypoints = e->model->waypoints;

    for (size_t call = 0; call < e->input->call_count; call++, logits += waypoints) {
        struct span own = e->features.calls[call], tokens = e->input->windows[call].tokens;

        scorer_call(e->scorer, logits, e->features.hashes + own.start, span_length(own), NULL);
        for (size_t k = 0; k < waypoints; k++) {
            for (size_t token = tokens.start; token < tokens.end; token++)
                logits[k] += token_term(e, call, token, k);
        }
    }
}

/* The target at a program's `pooled` logits. Fills `gradient`, [waypoints]. */
static double target_at(const struct reach_explanation *e, double *gradient, const double *pooled)
{
    const struct reach_model *model = e->model;
    size_t label = e->attribution->label;
    double probabilities[REACH_MOST_WAYPOINTS + 1], others = DBL_MIN;

    reach_predict(model, probabilities, pooled);
    for (size_t i = 0; i <= model->waypoints; i++)
        others += i == label ? 0 : probabilities[i];

    /* The label passes the waypoints before its own, and fails that one. */
    double factor = e->log_odds ? 1 / others : probabilities[label];
    for (size_t k = 0; k < model->waypoints; k++) {
        double logit = calibration_apply(model->calibration[k], pooled[k]);
        double of_log = k < label ? sigmoid(-logit) : -sigmoid(logit);

        gradient[k] = k <= label ? factor * of_log * model->calibration[k].slope : 0;
    }
    return e->log_odds ? log(probabilities[label] + DBL_MIN) - log(others) : probabilities[label];
}

/* The target at that share of the path. Adds `weight` times its gradient to the gains. */
static double visit_point(const struct reach_explanation *e, struct path path, double share,
                          double weight)
{
    size_t waypoints = e->model->waypoints, calls = e->input->call_count;
    double pooled[REACH_MOST_WAYPOINTS], gradient[REACH_MOST_WAYPOINTS];

    for (size_t i = 0; i < calls * waypoints; i++)
        path.point[i] = BLANK_LOGIT + share * (path.logits[i] - BLANK_LOGIT);
    scorer_pool(e->scorer, pooled, path.point, calls);

    double value = target_at(e, gradient, pooled);
    for (size_t call = 0, i = 0; call < calls; call++) {
        for (size_t k = 0; k < waypoints; k++, i++)
            path.gains[i] += weight * gradient[k] * exp(path.point[i] - pooled[k]);
    }
    return value;
}

static void score_terms(struct reach_explanation *e, size_t call, const double *gains)
{
    struct span tokens = e->input->windows[call].tokens, own = e->features.calls[call];

    for (size_t k = 0; k < e->model->waypoints; k++) {
        e->call_scores[call] += gains[k] * (e->model->bias[k] - BLANK_LOGIT);
        for (size_t token = tokens.start; token < tokens.end; token++)
            e->attribution->scores[token] += (float)(gains[k] * token_term(e, call, token, k));
    }
    for (size_t i = own.start; i < own.end; i++)
        e->feature_scores[i] = scorer_feature_term(e->scorer, e->features.hashes[i], gains);
}

/* The other calls stay as they were read, and so still name a maker that is left out. */
static double loss_without(const struct reach_explanation *e, const double *call_logits,
                           const double *pooled)
{
    double without[REACH_MOST_WAYPOINTS], unused_gradient[REACH_MOST_WAYPOINTS];

    for (size_t k = 0; k < e->model->waypoints; k++)
        without[k] = pooled[k] + log(fmax(1 - exp(call_logits[k] - pooled[k]), DBL_EPSILON));
    return e->attribution->score - target_at(e, unused_gradient, without);
}

static void explain(struct reach_explanation *e, struct path path)
{
    struct attribution *out = e->attribution;
    size_t waypoints = e->model->waypoints, calls = e->input->call_count;
    double pooled[REACH_MOST_WAYPOINTS], probabilities[REACH_MOST_WAYPOINTS + 1];

    find_logits(e, path.logits);
    scorer_pool(e->scorer, pooled, path.logits, calls);
    out->predicted = reach_predict(e->model, probabilities, pooled).label;
    out->baseline_score = visit_point(e, path, 0, 0);
    out->score = visit_point(e, path, 1, 0);
    if (e->occlusion) {
        for (size_t call = 0; call < calls; call++)
            e->call_scores[call] = loss_without(e, path.logits + call * waypoints, pooled);
        return;
    }
    out->steps = INTERVALS;
    for (size_t i = 0; i <= INTERVALS; i++) {
        double inner = i % 2 ? 4 : 2;

        visit_point(e, path, (double)i / INTERVALS,
                    (i % INTERVALS ? inner : 1) / (3.0 * INTERVALS));
    }
    for (size_t call = 0; call < calls; call++)
        score_terms(e, call, path.gains + call * waypoints);
}

bool reach_explain(struct reach_explanation *e, struct error *err)
{
    size_t calls = e->input->call_count, cells = calls * e->model->waypoints;

    if (!features_extract(&e->features, &e->input->arguments, err))
        return false;
    e->feature_scores = memory_new(e->features.count, sizeof(double), err);
    e->call_scores = memory_new(calls, sizeof(double), err);

    double *room = memory_new(3 * cells, sizeof(double), err);
    bool ok = e->feature_scores && e->call_scores && room;
    if (ok)
        explain(e, (struct path){room, room + cells, room + 2 * cells});
    free(room);
    return ok;
}

void reach_explanation_release(struct reach_explanation *e)
{
    features_release(&e->features);
    free(e->feature_scores);
    free(e->call_scores);
}
