#include "syzencoder/reach/metrics.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/random.h"
#include "syzencoder/encoder/target.h"

#include <stdlib.h>

/* A daemon runs hundreds of rounds, and noise must not pass in any of them. */
enum { SHUFFLES = 10000 };
static const double least_lift = 0.2; /* of the way from guessing to a perfect average precision */

struct reach_outcome reach_outcome_of(const struct reach_model *model, const double *logits,
                                      size_t label, double weight)
{
    double probabilities[REACH_MOST_WAYPOINTS + 1];
    struct reach_prediction prediction = reach_predict(model, probabilities, logits);

    return (struct reach_outcome){
        .weight = weight,
        .chance = prediction.chance,
        .likelihood = probabilities[min_size(label, model->waypoints)],
        .positive = label > 0,
        .predicted = prediction.label > 0,
        .skip = prediction.skip,
    };
}

static int likeliest_first(const void *left, const void *right)
{
    const struct reach_outcome *a = left, *b = right;

    return (a->chance < b->chance) - (a->chance > b->chance);
}

static double share(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

/* As in scikit-learn: the precision at each distinct chance, times the recall that it adds. */
static double average_precision(const struct reach_outcome *sorted, size_t count)
{
    double seen = 0, found = 0, counted = 0, sum = 0;

    for (size_t i = 0; i < count; i++) {
        seen += sorted[i].weight;
        found += sorted[i].weight * sorted[i].positive;
        if (i + 1 == count || sorted[i + 1].chance != sorted[i].chance) {
            sum += (found - counted) * share(found, seen);
            counted = found;
        }
    }
    return share(sum, found);
}

struct reach_metrics reach_metrics_of(struct reach_outcome *outcomes, size_t count)
{
    struct reach_metrics metrics = {.programs = count};
    double all = 0, positive = 0, loss = 0, predicted = 0, right = 0, skipped = 0, kept = 0;

    qsort(outcomes, count, sizeof *outcomes, likeliest_first);
    for (const struct reach_outcome *o = outcomes; o < outcomes + count; o++) {
        metrics.positives += o->positive;
        all += o->weight;
        positive += o->weight * o->positive;
        loss += o->weight * cross_entropy_of(o->likelihood);
        predicted += o->weight * o->predicted;
        right += o->weight * (o->predicted && o->positive);
        skipped += o->weight * o->skip;
        kept += o->weight * (o->positive && !o->skip);
    }
    metrics.average_precision = average_precision(outcomes, count);
    metrics.loss = share(loss, all);
    metrics.precision = share(right, predicted);
    metrics.recall = share(right, positive);
    metrics.skip_share = share(skipped, all);
    metrics.skip_recall = share(kept, positive);
    return metrics;
}

double reach_base_rate(const struct reach_outcome *outcomes, size_t count)
{
    double all = 0, positive = 0;

    for (size_t i = 0; i < count; i++) {
        all += outcomes[i].weight;
        positive += outcomes[i].weight * outcomes[i].positive;
    }
    return share(positive, all);
}

/* Puts the positives in random ranks. Returns whether their average precision is `goal` or more. */
static bool shuffle_reaches(double goal, size_t count, size_t positives, struct random *random)
{
    double missing = goal * (double)positives; /* from the sum of the precisions */

    for (size_t rank = 0, left = positives; left > 0; rank++) {
        if ((double)left * (double)positives / (double)(rank + left) < missing)
            return false; /* even if all the rest came next */
        if (random_below(random, count - rank) < left)
            missing -= (double)(positives - --left) / (double)(rank + 1);
    }
    return missing < 1e-9;
}

/* A permutation test: as many positives as were seen, in a stream with the same share of them. */
bool reach_beats_guessing(struct reach_outcome *outcomes, size_t count)
{
    struct reach_metrics metrics = reach_metrics_of(outcomes, count);
    double guessing = reach_base_rate(outcomes, count);
    struct random random = {0};
    bool beats = metrics.average_precision > guessing + least_lift * (1 - guessing);

    for (size_t i = 0; beats && i < SHUFFLES; i++)
        beats = !shuffle_reaches(metrics.average_precision,
                                 (size_t)llround((double)metrics.positives / guessing),
                                 metrics.positives, &random);
    return beats;
}
