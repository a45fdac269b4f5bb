/* What a model says of the examples of a set. Each distinct call is scored once. */
#include "fitting.h"

#include <stdlib.h>
#include <string.h>

enum verdict { NOT_SCORED, KNOWN, UNKNOWN };

bool scores_init(struct scores *scores, struct span examples, size_t waypoints, struct error *err)
{
    scores->examples = examples;
    scores->logits = memory_new(span_length(examples), waypoints * sizeof(double), err);
    scores->may_skip = memory_new(span_length(examples), sizeof(bool), err);
    return scores->logits && scores->may_skip;
}

void scores_release(struct scores *scores)
{
    free(scores->logits);
    free(scores->may_skip);
}

uint64_t reach_score_call(const struct reach_set *set, const struct scorer *scorer, size_t call,
                          double *logits)
{
    struct span features = set->calls[call].features;
    const float *vector = scorer_width(scorer) > 0 ? reach_vector(set, call) : NULL;
    uint64_t hashes[FEATURES_MOST_PER_CALL];

    for (size_t i = features.start; i < features.end; i++)
        hashes[i - features.start] = set->features.hashes[set->call_features.ids[i]];
    return scorer_call(scorer, logits, hashes, span_length(features), vector);
}

bool scores_fill(struct scores *scores, const struct reach_set *set,
                 const struct reach_model *model, struct span part, struct error *err)
{
    size_t columns = model->waypoints, row_size = columns * sizeof(double);
    double *by_call = memory_new(set->call_index.count, row_size, err); /* [calls][columns] */
    uint8_t *verdicts = memory_new(set->call_index.count, 1, err);
    double *own = memory_new(INPUT_MAX_CALLS, row_size, err); /* one example's rows of that */
    struct scorer *scorer = scorer_new(&model, 1, err);
    bool ok =
        by_call && verdicts && own && scorer && reach_set_check_vectors(set, model->width, err);

    for (size_t i = part.start; ok && i < part.end; i++) {
        struct span calls = set->examples[i].calls;
        size_t at = i - scores->examples.start;

        scores->may_skip[at] = !set->examples[i].misread;
        for (size_t k = 0; k < span_length(calls); k++) {
            size_t call = set->example_calls.ids[calls.start + k];

            if (verdicts[call] == NOT_SCORED)
                verdicts[call] =
                    reach_score_call(set, scorer, call, by_call + call * columns) ? KNOWN : UNKNOWN;
            scores->may_skip[at] &= verdicts[call] == KNOWN;
            memcpy(own + k * columns, by_call + call * columns, row_size);
        }
        scorer_pool(scorer, scores->logits + at * columns, own, span_length(calls));
    }
    scorer_free(scorer);
    free(by_call);
    free(verdicts);
    free(own);
    return ok;
}

struct reach_outcome *scores_outcomes(const struct scores *scores, const struct reach_set *set,
                                      const struct reach_model *model, struct error *err)
{
    struct reach_outcome *outcomes =
        memory_new(span_length(scores->examples), sizeof *outcomes, err);

    for (size_t i = 0; outcomes && i < span_length(scores->examples); i++) {
        const struct reach_example *example = &set->examples[scores->examples.start + i];

        outcomes[i] = reach_outcome_of(model, scores->logits + i * model->waypoints, example->label,
                                       example->weight);
        outcomes[i].skip &= scores->may_skip[i];
    }
    return outcomes;
}

struct reach_outcome *reach_set_judge(const struct reach_set *set, const struct reach_model *model,
                                      struct span examples, size_t *confusion, struct error *err)
{
    struct scores scores = {0};
    struct reach_outcome *outcomes = NULL;

    if (scores_init(&scores, examples, model->waypoints, err) &&
        scores_fill(&scores, set, model, examples, err))
        outcomes = scores_outcomes(&scores, set, model, err);
    for (size_t i = 0; outcomes && confusion && i < span_length(examples); i++) {
        double probabilities[REACH_MOST_WAYPOINTS + 1];
        size_t label = min_size(set->examples[examples.start + i].label, model->waypoints);

        confusion[label * (model->waypoints + 1) +
                  reach_predict(model, probabilities, scores.logits + i * model->waypoints)
                      .label]++;
    }
    scores_release(&scores);
    return outcomes;
}
