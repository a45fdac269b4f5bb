/* Hands the scores of reach/explain.h to the tokens and arguments that a user sees. */
#include "internal.h"

#include "syzencoder/reach/explain.h"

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

static void credit_terms(struct query_result *result, const struct reach_explanation *e,
                         size_t call)
{
    struct span own = e->features.calls[call];

    attribution_sum_arguments(result, call);
    credit(result, call, result->input.calls[call].name, e->call_scores[call]);
    for (size_t i = own.start; i < own.end; i++) {
        if (e->feature_scores[i] != 0)
            credit(result, call, e->features.sources[i], e->feature_scores[i]);
    }
    attribution_sum_call(result, call);
}

bool reach_attribution_finish(const struct query *query, struct query_result *result,
                              struct error *err)
{
    struct reach_explanation e = {
        .model = query_reach(query),
        .scorer = query->readings->scorer,
        .input = &result->input,
        .vectors = result->vectors.values,
        .rows = result->vectors.fragments,
        .log_odds = query->options.method == METHOD_PROJECTION,
        .occlusion = query->options.method == METHOD_OCCLUSION,
        .attribution = &result->attribution,
    };

    result->attribution.label = query->label;

    bool ok = reach_explain(&e, err);
    for (size_t call = 0; ok && call < result->input.call_count; call++) {
        if (e.occlusion)
            occlusion_score_call(result, call, e.call_scores[call]);
        else
            credit_terms(result, &e, call);
    }
    reach_explanation_release(&e);
    return ok && attribution_measure_delta(&result->attribution, result->input.tokens.count, err);
}
