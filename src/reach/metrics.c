/* The labels of a reach classifier, and how well it predicts them. */
#include "fitting.h"

#include "syzencoder/encoder/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WAYPOINT_PREFIX "Reach_Func"

const char *reach_label_name(char name[REACH_LABEL_SIZE], size_t label, size_t steps)
{
    if (label == 0 || steps == 1)
        return label == 0 ? "Unreachable" : "Reachable";
    snprintf(name, REACH_LABEL_SIZE, WAYPOINT_PREFIX "%u", (uint8_t)label);
    return name;
}

bool reach_label_parse(const char *name, size_t *label)
{
    bool is_waypoint = strncmp(name, WAYPOINT_PREFIX, strlen(WAYPOINT_PREFIX)) == 0;
    const char *digits = is_waypoint ? name + strlen(WAYPOINT_PREFIX) : name;
    char *end;

    *label = strcmp(name, "Reachable") == 0 || strcmp(name, "true") == 0;
    if (*label > 0 || strcmp(name, "Unreachable") == 0 || strcmp(name, "false") == 0)
        return true;
    *label = strtoul(digits, &end, 10);
    return *digits >= (is_waypoint ? '1' : '0') && *digits <= '9' && !*end &&
           *label <= REACH_MOST_STEPS;
}

struct scored {
    double score;
    bool positive;
};

static int highest_first(const void *left, const void *right)
{
    const struct scored *a = left, *b = right;

    return (a->score < b->score) - (a->score > b->score);
}

/* As in scikit-learn: the precision at each distinct score, weighted by the recall that it adds. */
static double average_precision(struct scored *scored, size_t count)
{
    size_t found = 0, counted = 0;
    double sum = 0;

    qsort(scored, count, sizeof *scored, highest_first);
    for (size_t i = 0; i < count; i++) {
        found += scored[i].positive;
        if (i + 1 == count || scored[i + 1].score != scored[i].score) {
            sum += (double)(found - counted) * (double)found / (double)(i + 1);
            counted = found;
        }
    }
    return found > 0 ? sum / (double)found : 0;
}

bool reach_measure(struct reach_metrics *metrics, size_t *confusion, const struct reach_set *set,
                   const struct reach_model *model, struct span examples, const double *logits,
                   struct error *err)
{
    size_t count = span_length(examples), steps = model->steps, skipped = 0, kept_positives = 0;
    struct scored *scored = memory_new(count, sizeof *scored, err);

    if (!scored)
        return false;
    *metrics = (struct reach_metrics){.programs = count};
    for (size_t i = 0; i < count; i++) {
        double probabilities[REACH_MOST_STEPS + 1];
        struct reach_prediction prediction =
            reach_predict(model, probabilities, logits + i * steps);
        size_t label = min_size(set->examples[examples.start + i].label, steps);

        scored[i] = (struct scored){prediction.chance, label > 0};
        metrics->positives += label > 0;
        metrics->loss += cross_entropy_of(probabilities[label]) / (double)count;
        skipped += prediction.skip;
        kept_positives += label > 0 && !prediction.skip;
        if (confusion)
            confusion[label * (steps + 1) + prediction.label]++;
    }
    metrics->average_precision = average_precision(scored, count);
    metrics->skip_share = (double)skipped / (double)max_size(count, 1);
    metrics->skip_recall = (double)kept_positives / (double)max_size(metrics->positives, 1);
    free(scored);
    return true;
}

bool reach_evaluate(struct reach_metrics *metrics, size_t *confusion, const struct reach_set *set,
                    const struct reach_model *model, struct span examples, struct error *err)
{
    double *logits = memory_new(span_length(examples), model->steps * sizeof *logits, err);
    bool ok = logits && reach_set_score(set, model, examples, logits, err) &&
              reach_measure(metrics, confusion, set, model, examples, logits, err);

    free(logits);
    return ok;
}
