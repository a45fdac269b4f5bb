/* How well a model predicts the examples of a set. */
#include "fitting.h"

#include <stdlib.h>

bool scores_init(struct scores *scores, struct span examples, size_t steps, struct error *err)
{
    scores->examples = examples;
    scores->logits = memory_new(span_length(examples), steps * sizeof(double), err);
    scores->may_skip = memory_new(span_length(examples), sizeof(bool), err);
    return scores->logits && scores->may_skip;
}

void scores_release(struct scores *scores)
{
    free(scores->logits);
    free(scores->may_skip);
}

bool scores_fill(struct scores *scores, const struct reach_set *set,
                 const struct reach_model *model, struct span part, struct error *err)
{
    size_t first = scores->examples.start;

    for (size_t i = part.start; i < part.end; i++)
        scores->may_skip[i - first] = reach_set_may_skip(set, model, i);
    return reach_set_score(set, model, part, scores->logits + (part.start - first) * model->steps,
                           err);
}

struct reach_outcome *scores_outcomes(const struct scores *scores, const struct reach_set *set,
                                      const struct reach_model *model, struct error *err)
{
    struct reach_outcome *outcomes =
        memory_new(span_length(scores->examples), sizeof *outcomes, err);

    for (size_t i = 0; outcomes && i < span_length(scores->examples); i++) {
        const struct reach_example *example = &set->examples[scores->examples.start + i];

        outcomes[i] = reach_outcome_of(model, scores->logits + i * model->steps, example->label,
                                       example->weight);
        outcomes[i].skip &= scores->may_skip[i];
    }
    return outcomes;
}

bool reach_set_evaluate(struct reach_metrics *metrics, size_t *confusion,
                        const struct reach_set *set, const struct reach_model *model,
                        struct span examples, struct error *err)
{
    struct scores scores = {0};
    struct reach_outcome *outcomes = NULL;
    size_t labels = model->steps + 1;

    if (scores_init(&scores, examples, model->steps, err) &&
        scores_fill(&scores, set, model, examples, err))
        outcomes = scores_outcomes(&scores, set, model, err);
    for (size_t i = 0; outcomes && confusion && i < span_length(examples); i++) {
        double probabilities[REACH_MOST_STEPS + 1];
        size_t label = min_size(set->examples[examples.start + i].label, model->steps);

        confusion[label * labels +
                  reach_predict(model, probabilities, scores.logits + i * model->steps).label]++;
    }
    if (outcomes)
        *metrics = reach_metrics_of(outcomes, span_length(examples));
    scores_release(&scores);
    free(outcomes);
    return outcomes != NULL;
}
