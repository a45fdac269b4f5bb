#include "syzencoder/reach/gate.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/random.h"
#include "syzencoder/encoder/target.h"

#include <stdio.h>
#include <stdlib.h>

/* Held-out examples are not learnt from until a later round, so they are as few as will do. */
enum { USUAL_NEGATIVES = 100, HELD_OUT_ONE_IN = 10, SAMPLE_SIZE = 300 };

/* A candidate has seen more than its predecessor, so it wins a near tie. */
static const double precision_slack = 0.02, loss_slack = 1.1, negligible_loss = 0.002;

struct tally {
    size_t positives, negatives;
};

static void tally_add(struct tally *tally, bool positive)
{
    tally->positives += positive;
    tally->negatives += !positive;
}

static struct tally tally_first(const struct listing *listing, size_t count)
{
    struct tally tally = {0};

    for (size_t i = 0; i < count; i++)
        tally_add(&tally, listing->examples[i].label > 0);
    return tally;
}

static bool tally_is_enough(struct tally tally)
{
    return tally.positives >= GATE_FEWEST_POSITIVES && tally.negatives >= GATE_FEWEST_NEGATIVES;
}

static bool tally_check(struct tally tally, const char *which, struct error *err)
{
    return tally_is_enough(tally) ||
           error_set(err, ERROR_INVALID,
                     "the examples %s have %zu positives and %zu negatives, and it takes %d and %d",
                     which, tally.positives, tally.negatives, GATE_FEWEST_POSITIVES,
                     GATE_FEWEST_NEGATIVES);
}

bool listing_spread(struct listing *listing, size_t count, struct error *err)
{
    struct listed_example *copy = memory_copy(listing->examples, count * sizeof *copy, err);
    size_t positives = tally_first(listing, count).positives;
    size_t next[2] = {0}; /* where to look for a negative, and for a positive */

    if (!copy)
        return false;
    for (size_t i = 0; i < count; i++) {
        bool positive = (i + 1) * positives / count > i * positives / count;

        while ((copy[next[positive]].label > 0) != positive)
            next[positive]++;
        listing->examples[i] = copy[next[positive]++];
    }
    free(copy);
    return true;
}

double listing_recall(const struct listing *listing)
{
    double all = 0, skipped = 0;

    for (size_t i = listing->count, seen = 0; i-- > 0 && seen < GATE_MOST_POSITIVES;) {
        struct listed_example example = listing->examples[i];

        if (example.label == 0 || example.old)
            continue;
        seen++;
        all += example.weight;
        skipped += example.weight > 1 ? example.weight : 0;
    }
    return all > 0 ? 1 - skipped / all : 1;
}

double holdout_weight(const struct holdout_rule *rule, struct listed_example example)
{
    size_t one_in = max_size(rule->one_in[example.label > 0], 1);

    if (example.old || example.id <= rule->seen_through ||
        (rule->without_raised && example.raised) || random_branch(0, (uint64_t)example.id) % one_in)
        return 0;
    return example.weight * (double)one_in;
}

bool holdout_find(size_t *start, const struct listing *listing, const struct holdout_rule *rule,
                  struct error *err)
{
    struct tally all = tally_first(listing, listing->count), held = {0};
    size_t positives = min_size(rule->new_positives / HELD_OUT_ONE_IN, GATE_MOST_POSITIVES);

    positives = min_size(max_size(positives, GATE_USUAL_POSITIVES), all.positives / 2);

    /* Where negatives are as rare as positives, waiting for many would hold out too much. */
    size_t negatives =
        min_size(max_size(all.negatives / HELD_OUT_ONE_IN, GATE_FEWEST_NEGATIVES), USUAL_NEGATIVES);
    for (*start = listing->count; *start > 0; --*start) {
        struct listed_example example = listing->examples[*start - 1];

        if (example.old || example.id <= rule->seen_through ||
            (held.positives >= positives && held.negatives >= negatives))
            break;
        if (holdout_weight(rule, example) > 0)
            tally_add(&held, example.label > 0);
    }
    return tally_check(held, "to judge a new version on", err) &&
           tally_check(tally_first(listing, *start), "before the newest", err);
}

bool holdout_needs_spreading(const struct listing *listing, const struct holdout_rule *rule)
{
    struct tally all = tally_first(listing, listing->count), unseen = {0};
    struct error too_few;
    size_t start;

    for (size_t i = 0; i < listing->count; i++) {
        if (holdout_weight(rule, listing->examples[i]) > 0)
            tally_add(&unseen, listing->examples[i].label > 0);
    }
    if (rule->chosen && unseen.positives < GATE_FEWEST_POSITIVES)
        return false;
    if (GATE_STALE_ONE_IN * unseen.positives < all.positives &&
        GATE_STALE_ONE_IN * unseen.negatives < all.negatives)
        return false;
    if (!holdout_find(&start, listing, rule, &too_few))
        return true;

    struct tally learnt = tally_first(listing, start);
    return 2 * learnt.positives < all.positives || 2 * learnt.negatives < all.negatives;
}

void holdout_sample(struct holdout_rule *rule, const struct listing *listing, size_t start)
{
    struct tally all = tally_first(listing, listing->count), before = tally_first(listing, start);

    rule->one_in[0] = (all.negatives - before.negatives) / SAMPLE_SIZE;
    rule->one_in[1] = (all.positives - before.positives) / SAMPLE_SIZE;
}

struct gate_score gate_score_of(struct reach_outcome *outcomes, size_t count)
{
    struct gate_score score = {.metrics = reach_metrics_of(outcomes, count)};

    score.base_rate = reach_base_rate(outcomes, count);
    score.beats_guessing = reach_beats_guessing(outcomes, count);
    return score;
}

static bool ranks_worse(const struct gate_score *score, const struct gate_score *other)
{
    return score->metrics.average_precision < other->metrics.average_precision - precision_slack;
}

bool gate_decide(char reason[GATE_REASON_SIZE], const struct gate_score *candidate,
                 const struct gate_score *predecessor, bool same_labels)
{
    const struct reach_metrics *own = &candidate->metrics, *old = &predecessor->metrics;
    bool fits_worse =
        old->programs > 0 && same_labels && own->loss > old->loss * loss_slack + negligible_loss;
    size_t used = (size_t)snprintf(reason, GATE_REASON_SIZE,
                                   "on the newest %zu examples, with %zu positives, its ",
                                   own->programs, own->positives);
    char *rest = reason + used;
    size_t room = GATE_REASON_SIZE - used;

    if (!candidate->beats_guessing)
        snprintf(rest, room, "average precision of %.3f is not clearly above the %.3f of guessing",
                 own->average_precision, candidate->base_rate);
    else if (ranks_worse(candidate, predecessor))
        snprintf(rest, room, "average precision of %.3f is below its predecessor's %.3f",
                 own->average_precision, old->average_precision);
    else if (fits_worse)
        snprintf(rest, room, "loss of %.4f is above its predecessor's %.4f", own->loss, old->loss);
    else
        snprintf(rest, room, "average precision is %.3f, where guessing gives %.3f",
                 own->average_precision, candidate->base_rate);
    return candidate->beats_guessing && !ranks_worse(candidate, predecessor) && !fits_worse;
}

/*
 * Page's cumulative sum: evidence builds up, and runs out when things go well again. A mean over
 * the same examples would show a sudden change far later. The cap bounds the time to recover.
 */
static const double alarm_level = 1.5, most_evidence = 4;

static double add_evidence(double sum, double evidence)
{
    return fmin(fmax(sum + evidence, 0), most_evidence);
}

/*
 * The first alarm takes two misses close together, or one that exploring found. The second comes
 * sooner if the old way to the target is closed: it takes some 13 confident predictions that fail.
 */
static const char *find_sudden_fault(const struct reach_outcome *outcomes, size_t count,
                                     double recall)
{
    double tolerated = 1 - recall * recall, misses = 0, false_alarms = 0;

    for (const struct reach_outcome *o = outcomes; o < outcomes + count; o++) {
        if (o->positive)
            misses = add_evidence(misses, fmin(o->weight, 3) * (o->skip - tolerated));
        if (o->predicted)
            false_alarms = add_evidence(false_alarms, o->chance / 8 - o->positive);
    }
    if (misses >= alarm_level)
        return "it would skip the newest positives";
    return false_alarms >= alarm_level ? "the programs that it expects to reach no longer do"
                                       : NULL;
}

struct gate_review gate_review(struct reach_outcome *outcomes, size_t count, double recall)
{
    struct gate_review review = {.fault = find_sudden_fault(outcomes, count, recall)};
    /* After a sudden fault, earlier examples would flatter it. */
    size_t wanted = review.fault ? GATE_USUAL_POSITIVES : GATE_MOST_POSITIVES, start = count;
    struct tally tally = {0};

    while (start > 0 && (tally.positives < wanted || tally.negatives < USUAL_NEGATIVES))
        tally_add(&tally, outcomes[--start].positive);
    if (!tally_is_enough(tally))
        return review;
    review.score = gate_score_of(outcomes + start, count - start);
    if (!review.fault && !review.score.beats_guessing)
        review.fault = "it does not beat guessing on the newest examples";
    return review;
}

bool gate_fits_poorly(const struct gate_score *score)
{
    double rate = score->base_rate;
    double guessing = rate * cross_entropy_of(rate) + (1 - rate) * cross_entropy_of(1 - rate);

    return score->metrics.programs == 0 || score->metrics.loss > guessing / 4;
}

/* The split with the largest t statistic. */
size_t gate_find_change(const struct reach_outcome *outcomes, size_t count)
{
    double all_weight = 0, all_loss = 0, weight = 0, loss = 0, largest = 0;
    size_t change = 0;

    for (size_t i = 0; i < count; i++) {
        all_weight += outcomes[i].weight;
        all_loss += outcomes[i].weight * cross_entropy_of(outcomes[i].likelihood);
    }
    for (size_t i = 0; i + 1 < count; i++) {
        weight += outcomes[i].weight;
        loss += outcomes[i].weight * cross_entropy_of(outcomes[i].likelihood);

        double before = loss / weight, after = (all_loss - loss) / (all_weight - weight);
        double deviation = fabs(after - before) * sqrt(weight * (all_weight - weight));
        if (deviation > largest) {
            largest = deviation;
            change = fmax(before, after) > 1.5 * fmin(before, after) ? i + 1 : 0;
        }
    }
    return change;
}

/*
 * Forgetting is dear, so it takes more than luck gives: half the loss and 10 nats in all, or a far
 * better ranking where the other is no better than guessing.
 */
bool gate_prefers_recent(const struct gate_score *recent, const struct gate_score *all)
{
    double gain = all->metrics.loss - recent->metrics.loss;
    double lift = recent->metrics.average_precision - all->metrics.average_precision;
    bool fits_far_better = gain > recent->metrics.loss && gain * (double)all->metrics.programs > 10;
    bool ranks_far_better = gain > 0 && lift > 0.3 && !all->beats_guessing;

    return recent->beats_guessing && !ranks_worse(recent, all) &&
           (fits_far_better || ranks_far_better);
}
