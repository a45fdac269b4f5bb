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

/* What calibration starts from, and how firmly: logits are a little too sure of later programs. */
static const struct calibration usual = {0.85F, 0};
static const double slope_precision = 25, intercept_precision = 2, least_slope = 0.05;

/* Predictions out of time. There are none if the examples do not allow it. */
struct validation {
    struct span examples;
    double *logits; /* [examples][steps] */
};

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

static bool predict_fold(struct validation *validation, const struct reach_set *set,
                         struct reach_args args, struct span fold, struct error *err)
{
    double *logits = validation->logits + (fold.start - validation->examples.start) * args.steps;
    struct reach_model model = {0};

    args.count = fold.start;

    bool ok =
        reach_learn(&model, set, &args, err) && reach_set_score(set, &model, fold, logits, err);
    reach_model_release(&model);
    return ok;
}

static bool validate(struct validation *validation, const struct reach_set *set,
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
    validation->examples = (struct span){bounds[0], args->count};
    validation->logits = memory_new(args->count - bounds[0], args->steps * sizeof(double), err);

    bool ok = validation->logits != NULL;
    for (size_t i = 0; ok && i < COUNT_OF(fold_starts); i++)
        ok = predict_fold(validation, set, *args, (struct span){bounds[i], bounds[i + 1]}, err);
    return ok;
}

/* Platt scaling by Newton's method, with a Gaussian prior, on the programs that came to `step`. */
static struct calibration calibrate(const struct validation *validation,
                                    const struct reach_set *set, size_t step, size_t steps)
{
    double slope = usual.slope, intercept = usual.intercept;

    for (int iteration = 0; iteration < 50; iteration++) {
        /* The gradient is (ds, di), and the Hessian ((ss, si), (si, ii)). */
        double ds = slope_precision * (slope - usual.slope), ss = slope_precision, si = 0;
        double di = intercept_precision * (intercept - usual.intercept), ii = intercept_precision;

        for (size_t i = 0; i < span_length(validation->examples); i++) {
            size_t label = set->examples[validation->examples.start + i].label;
            double logit = validation->logits[i * steps + step];
            double chance = sigmoid(slope * logit + intercept);
            double miss = chance - (label > step), curvature = chance * (1 - chance);

            if (label < step)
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
static double threshold_ceiling(size_t positives, size_t count, double recall)
{
    double base_odds = (double)positives / (double)(count - positives);
    double miss_odds = (1 - recall) / recall;
    double experience = (double)positives / ((double)positives + 40);

    return log(base_odds * 25 * miss_odds * miss_odds * experience);
}

static int lowest_first(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static bool choose_threshold(struct reach_model *model, const struct validation *validation,
                             const struct reach_set *set, size_t count, struct error *err)
{
    double logit = threshold_ceiling(reach_set_count_reaching(set, count, 1), count, model->recall);
    double *positives = memory_new(span_length(validation->examples), sizeof *positives, err);
    size_t found = 0;

    if (!positives)
        return false;
    for (size_t i = 0; i < span_length(validation->examples); i++) {
        if (set->examples[validation->examples.start + i].label > 0)
            positives[found++] = validation->logits[i * model->steps];
    }
    qsort(positives, found, sizeof *positives, lowest_first);

    /* One more positive falls below the k-th lowest of n with a chance of k / (n + 1). */
    double misses = (1 - model->recall) * (double)(found + 1);
    double quantile = found > 0 ? positives[misses >= 1 ? (size_t)misses - 1 : 0] : logit;
    /* A quantile that rests on one or two programs is believed only in part. */
    if (quantile < logit)
        logit += (quantile - logit) * misses / (misses + 2);
    model->threshold = sigmoid(calibration_apply(model->calibration[0], logit));
    free(positives);
    return true;
}

bool reach_fit(struct reach_model *model, const struct reach_set *set,
               const struct reach_args *args, struct error *err)
{
    struct validation validation = {0};
    bool ok = reach_check_counts(set, args->count, err) && validate(&validation, set, args, err) &&
              reach_learn(model, set, args, err);

    model->recall = args->recall;
    for (size_t step = 0; ok && step < args->steps; step++) {
        const char *target = args->targets ? args->targets[step] : NULL;

        model->calibration[step] = calibrate(&validation, set, step, args->steps);
        model->targets[step] = target ? memory_copy(target, strlen(target), err) : NULL;
        ok = !target || model->targets[step];
    }
    ok = ok && choose_threshold(model, &validation, set, args->count, err) &&
         reach_measure(&model->metrics, NULL, set, model, validation.examples, validation.logits,
                       err);
    free(validation.logits);
    return ok;
}
