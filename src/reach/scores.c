/* How well a model predicts the examples of a set. */
#include "fitting.h"

#include "syzencoder/encoder/target.h"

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

struct scored {
    double score, weight;
    bool positive;
};

static int highest_first(const void *left, const void *right)
{
    const struct scored *a = left, *b = right;

    return (a->score < b->score) - (a->score > b->score);
}

static double average_precision(struct scored *scored, size_t count)
{
    double found = 0, counted = 0, seen = 0, sum = 0;

    qsort(scored, count, sizeof *scored, highest_first);
    for (size_t i = 0; i < count; i++) {
        found += scored[i].positive * scored[i].weight;
        seen += scored[i].weight;
        if (i + 1 == count || scored[i + 1].score != scored[i].score) {
            sum += (found - counted) * found / seen;
            counted = found;
        }
    }
    return found > 0 ? sum / found : 0;
}

bool scores_measure(struct reach_metrics *metrics, size_t *confusion, const struct scores *scores,
                    const struct reach_set *set, const struct reach_model *model, struct error *err)
{
    size_t count = span_length(scores->examples), steps = model->steps;
    double all = 0, positives = 0, skipped = 0, kept = 0, loss = 0;
    struct scored *scored = memory_new(count, sizeof *scored, err);

    if (!scored)
        return false;
    *metrics = (struct reach_metrics){.programs = count};
    for (size_t i = 0; i < count; i++) {
        const struct reach_example *example = &set->examples[scores->examples.start + i];
        double probabilities[REACH_MOST_STEPS + 1], weight = example->weight;
        struct reach_prediction prediction =
            reach_predict(model, probabilities, scores->logits + i * steps);
        size_t label = min_size(example->label, steps);
        bool skip = prediction.skip && scores->may_skip[i];

        scored[i] = (struct scored){prediction.chance, weight, label > 0};
        metrics->positives += label > 0;
        all += weight;
        positives += weight * (label > 0);
        loss += weight * cross_entropy_of(probabilities[label]);
        skipped += weight * skip;
        kept += weight * (label > 0 && !skip);
        if (confusion)
            confusion[label * (steps + 1) + prediction.label]++;
    }
    metrics->average_precision = average_precision(scored, count);
    metrics->loss = all > 0 ? loss / all : 0;
    metrics->skip_share = all > 0 ? skipped / all : 0;
    metrics->skip_recall = positives > 0 ? kept / positives : 0;
    free(scored);
    return true;
}

bool reach_set_evaluate(struct reach_metrics *metrics, size_t *confusion,
                        const struct reach_set *set, const struct reach_model *model,
                        struct span examples, struct error *err)
{
    struct scores scores = {0};
    bool ok = scores_init(&scores, examples, model->steps, err) &&
              scores_fill(&scores, set, model, examples, err) &&
              scores_measure(metrics, confusion, &scores, set, model, err);

    scores_release(&scores);
    return ok;
}
