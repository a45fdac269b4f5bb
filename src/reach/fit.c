/*
 * A model is measured, calibrated and given its threshold on programs later than those that it
 * learnt from. Neighbours in time are mutants of one parent, so any other split would flatter it.
 */
#include "fitting.h"

#include "syzencoder/base/floats.h"

#include <stdlib.h>
#include <string.h>

/* Each fold starts after this share of the positives, and is predicted from all before it. */
static const double fold_starts[] = {0.5, 0.75};

/* How firmly calibration holds to the usual one. */
static const double slope_precision = 25, intercept_precision = 2, least_slope = 0.05;

bool reach_check_counts(const struct reach_set *set, size_t count, struct error *err)
{
    size_t positives = reach_set_count_reaching(set, count, 1);
    bool few_positives = positives < REACH_FEWEST_EXAMPLES;

    return (!few_positives && count - positives >= REACH_FEWEST_EXAMPLES) ||
           error_set(err, ERROR_INVALID,
                     "too few %s to learn from: %zu of %zu programs, and it takes %d",
                     few_positives ? "positives" : "negatives",
                     few_positives ? positives : count - positives, count, REACH_FEWEST_EXAMPLES);
}

/* How many examples it takes to hold that many positives. */
static size_t count_holding(const struct reach_set *set, size_t positives)
{
    size_t count = 0;

    while (positives > 0)
        positives -= set->examples[count++].label > 0;
    return count;
}

static bool predict_fold(struct scores *validation, const struct reach_set *set,
                         struct reach_args args, struct span fold, struct error *err)
{
    struct reach_model model = {0};

    args.count = fold.start;

    bool ok =
        reach_learn(&model, set, &args, 0, err) && scores_fill(validation, set, &model, fold, err);
    reach_model_release(&model);
    return ok;
}

/* Predicts later examples from earlier ones, or none if the examples do not allow it. */
static bool validate(struct scores *validation, const struct reach_set *set,
                     const struct reach_args *args, struct error *err)
{
    size_t positives = reach_set_count_reaching(set, args->count, 1);
    size_t bounds[COUNT_OF(fold_starts) + 1];

    for (size_t i = 0; i < COUNT_OF(fold_starts); i++)
        bounds[i] = count_holding(set, (size_t)(fold_starts[i] * (double)positives));
    bounds[COUNT_OF(fold_starts)] = args->count;

    /* Examples that are sorted by label leave one side without negatives. */
    size_t early_negatives = bounds[0] - reach_set_count_reaching(set, bounds[0], 1);
    size_t late_negatives = args->count - positives - early_negatives;
    if (positives < REACH_FEWEST_TO_VALIDATE ||
        min_size(early_negatives, late_negatives) < REACH_FEWEST_EXAMPLES)
        return true;

    bool ok = scores_init(validation, (struct span){bounds[0], args->count}, args->waypoints, err);
    for (size_t i = 0; ok && i < COUNT_OF(fold_starts); i++)
        ok = predict_fold(validation, set, *args, (struct span){bounds[i], bounds[i + 1]}, err);
    return ok;
}

/* How well one waypoint's logits rank the programs that came to it. `room` is [examples]. */
static struct reach_metrics rank_waypoint(const struct scores *validation,
                                          const struct reach_set *set, size_t waypoint,
                                          size_t waypoints, struct reach_outcome *room)
{
    size_t count = 0;

    for (size_t i = 0; i < span_length(validation->examples); i++) {
        const struct reach_example *example = &set->examples[validation->examples.start + i];

        if (example->label >= waypoint)
            room[count++] =
                (struct reach_outcome){.weight = example->weight,
                                       .chance = validation->logits[i * waypoints + waypoint],
                                       .positive = example->label > waypoint};
    }
    return reach_metrics_of(room, count);
}

/*
 * A guess at what the coverage head knows of a waypoint is dropped if the features alone rank later
 * programs better, by more than one positive can account for. That waypoint then gets their logits
 * in `validation`, and its bit in `*features_only`.
 */
static bool test_guesses(struct scores *validation, uint32_t *features_only,
                         const struct reach_set *set, const struct reach_args *args,
                         struct error *err)
{
    size_t count = span_length(validation->examples), waypoints = args->waypoints;
    struct reach_outcome *room = memory_new(count, sizeof *room, err);
    struct reach_args plain_args = *args;
    struct scores plain = {0};
    bool ok = room != NULL;

    plain_args.no_encoder = true;
    for (size_t waypoint = 0; ok && count > 0 && waypoint < waypoints; waypoint++) {
        if (!reach_prior_is_guess(args, waypoint))
            continue;
        ok = plain.logits || validate(&plain, set, &plain_args, err);
        if (!ok || !plain.logits)
            break;

        struct reach_metrics with = rank_waypoint(validation, set, waypoint, waypoints, room);
        double lead = rank_waypoint(&plain, set, waypoint, waypoints, room).average_precision -
                      with.average_precision;
        if (lead * (double)with.positives <= 1)
            continue;
        *features_only |= 1U << waypoint;
        for (size_t i = 0; i < count; i++)
            validation->logits[i * waypoints + waypoint] = plain.logits[i * waypoints + waypoint];
    }
    scores_release(&plain);
    free(room);
    return ok;
}

/* Platt scaling by Newton's method, with a Gaussian prior, on those that came to `waypoint`. */
static struct calibration calibrate(const struct scores *validation, const struct reach_set *set,
                                    size_t waypoint, size_t waypoints)
{
    double slope = usual_calibration.slope, intercept = usual_calibration.intercept;

    for (int iteration = 0; iteration < 50; iteration++) {
        /* The gradient is (ds, di), and the Hessian ((ss, si), (si, ii)). */
        double ds = slope_precision * (slope - usual_calibration.slope), ss = slope_precision,
               si = 0;
        double di = intercept_precision * (intercept - usual_calibration.intercept),
               ii = intercept_precision;

        for (size_t i = 0; i < span_length(validation->examples); i++) {
            const struct reach_example *example = &set->examples[validation->examples.start + i];
            double logit = validation->logits[i * waypoints + waypoint];
            double chance = sigmoid(slope * logit + intercept);
            double miss = example->weight * (chance - (example->label > waypoint));
            double curvature = example->weight * chance * (1 - chance);

            if (example->label < waypoint)
                continue;
            ds += miss * logit;
            di += miss;
            ss += curvature * logit * logit;
            si += curvature * logit;
            ii += curvature;
        }

        double determinant = ss * ii - si * si;
        double slope_move = (ii * ds - si * di) / determinant;
        double intercept_move = (ss * di - si * ds) / determinant;
        /* A slope at its bound stays there, and the intercept moves alone. */
        if (slope <= least_slope && slope_move > 0) {
            slope_move = 0;
            intercept_move = di / ii;
        }

        double damping = fmax(1, fmax(10 * fabs(slope_move), 2 * fabs(intercept_move)));
        slope = fmax(slope - slope_move / damping, least_slope);
        intercept -= intercept_move / damping;
    }
    return (struct calibration){(float)slope, (float)intercept};
}

/*
 * The highest logit that may be a threshold, whatever validation says. Later positives come in
 * kinds that no fold showed, the more so the fewer there were, and such programs score near the
 * base rate. An encoder that was trained on these very programs flatters validation, too.
 */
static double threshold_ceiling(const struct reach_set *set, size_t count, double recall)
{
    size_t positives = reach_set_count_reaching(set, count, 1);
    double weights[2] = {0}; /* of the negatives, and of the positives */

    for (size_t i = 0; i < count; i++)
        weights[set->examples[i].label > 0] += set->examples[i].weight;

    double base_odds = weights[1] / weights[0];
    double miss_odds = (1 - recall) / recall;
    double experience = (double)positives / ((double)positives + 40);

    return log(base_odds * 25 * miss_odds * miss_odds * experience);
}

struct positive {
    double logit, weight;
};

static int lowest_first(const void *left, const void *right)
{
    const struct positive *a = left, *b = right;

    return (a->logit > b->logit) - (a->logit < b->logit);
}

/* The highest logit with at most `misses` positives of mean weight up to it, or the lowest. */
static double quantile_of(struct positive *positives, size_t count, double misses)
{
    double total = 0;
    size_t at = 0;

    qsort(positives, count, sizeof *positives, lowest_first);
    for (size_t i = 0; i < count; i++)
        total += positives[i].weight;

    double left = misses * (total / (double)count) - positives[0].weight;
    while (at + 1 < count && left >= positives[at + 1].weight)
        left -= positives[++at].weight;
    return positives[at].logit;
}

static bool choose_threshold(struct reach_model *model, const struct scores *validation,
                             const struct reach_set *set, size_t count, struct error *err)
{
    double logit = threshold_ceiling(set, count, model->recall);
    struct positive *positives =
        memory_new(span_length(validation->examples), sizeof *positives, err);
    size_t found = 0;

    if (!positives)
        return false;
    for (size_t i = 0; i < span_length(validation->examples); i++) {
        const struct reach_example *example = &set->examples[validation->examples.start + i];

        if (example->label > 0)
            positives[found++] =
                (struct positive){validation->logits[i * model->waypoints], example->weight};
    }

    /* One more positive falls below the k-th lowest of n with a chance of k / (n + 1). */
    double misses = (1 - model->recall) * (double)(found + 1);
    double quantile = found > 0 ? quantile_of(positives, found, misses) : logit;
    /* A quantile that rests on one or two programs is believed only in part. */
    if (quantile < logit)
        logit += (quantile - logit) * misses / (misses + 2);
    /* Above a half, a program would be both predicted to reach and skipped. */
    model->unproven_threshold = fmin(sigmoid(calibration_apply(model->calibration[0], logit)), 0.5);
    free(positives);
    return true;
}

/* Lets the model skip only if it has beaten guessing on later programs, and then measures it. */
static bool judge(struct reach_model *model, const struct scores *validation,
                  const struct reach_set *set, bool unordered, struct error *err)
{
    size_t count = span_length(validation->examples);
    struct reach_outcome *outcomes;

    model->threshold = model->unproven_threshold;
    outcomes = scores_outcomes(validation, set, model, err);
    if (!outcomes)
        return false;
    model->beats_guessing = count > 0 && reach_beats_guessing(outcomes, count);
    if (!model->beats_guessing || unordered)
        model->threshold = 0;
    for (size_t i = 0; i < count; i++)
        outcomes[i].skip &= model->beats_guessing;
    if (!unordered)
        model->metrics = reach_metrics_of(outcomes, count);
    free(outcomes);
    return true;
}

bool reach_fit(struct reach_model *model, const struct reach_set *set,
               const struct reach_args *args, struct error *err)
{
    struct scores validation = {0};
    uint32_t features_only = 0;
    bool ok = reach_check_counts(set, args->count, err) && validate(&validation, set, args, err) &&
              test_guesses(&validation, &features_only, set, args, err) &&
              reach_learn(model, set, args, features_only, err);

    model->recall = args->recall;
    for (size_t waypoint = 0; ok && waypoint < args->waypoints; waypoint++) {
        const char *target = args->targets ? args->targets[waypoint] : NULL;

        model->calibration[waypoint] = calibrate(&validation, set, waypoint, args->waypoints);
        model->targets[waypoint] = target ? memory_copy(target, strlen(target), err) : NULL;
        ok = !target || model->targets[waypoint];
    }
    ok = ok && choose_threshold(model, &validation, set, args->count, err) &&
         judge(model, &validation, set, args->unordered, err);
    scores_release(&validation);
    return ok;
}
