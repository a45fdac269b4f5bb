#include "gate.h"

#include "syzencoder/base/random.h"
#include "syzencoder/encoder/target.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What is held out is not learnt from until a later round, so it is no more than the gate needs. */
enum { USUAL_POSITIVES = 10, MOST_POSITIVES = 100, USUAL_NEGATIVES = 100, HELD_OUT_ONE_IN = 10 };

enum { THINNED_TO = 300 }; /* of each kind */

/* Rounds come by the hundred, and noise must not pass in any of them. */
enum { SHUFFLES = 10000 };
static const double least_lift = 0.2; /* of the way from guessing to a perfect average precision */

/* A candidate has seen more than its predecessor, so it wins a near tie. */
static const double precision_slack = 0.02, loss_slack = 1.1, negligible_loss = 0.002;

struct tally {
    size_t positives, negatives;
};

static void tally_add(struct tally *tally, struct listed_example example)
{
    tally->positives += example.label > 0;
    tally->negatives += example.label == 0;
}

static struct tally tally_first(const struct listing *listing, size_t count)
{
    struct tally tally = {0};

    for (size_t i = 0; i < count; i++)
        tally_add(&tally, listing->examples[i]);
    return tally;
}

static bool tally_check(struct tally tally, const char *which, struct error *err)
{
    return (tally.positives >= GATE_FEWEST_POSITIVES && tally.negatives >= GATE_FEWEST_NEGATIVES) ||
           error_set(err, ERROR_INVALID,
                     "the examples %s have %zu positives and %zu negatives, and it takes %d and %d",
                     which, tally.positives, tally.negatives, GATE_FEWEST_POSITIVES,
                     GATE_FEWEST_NEGATIVES);
}

bool holdout_judges(const struct holdout_rule *rule, struct listed_example example)
{
    size_t one_in = rule->thinning[example.label > 0];

    return !(rule->skip_raised && example.raised) &&
           (one_in <= 1 || random_branch(0, (uint64_t)example.id) % one_in == 0);
}

bool holdout_find(size_t *start, const struct listing *listing, const struct holdout_rule *rule,
                  struct error *err)
{
    struct tally all = tally_first(listing, listing->count), held = {0};
    size_t positives = min_size(rule->new_positives / HELD_OUT_ONE_IN, MOST_POSITIVES);

    positives = min_size(max_size(positives, USUAL_POSITIVES), all.positives / 2);

    /* Where negatives are as rare as positives, waiting for many would hold out too much. */
    size_t negatives =
        min_size(max_size(all.negatives / 10, GATE_FEWEST_NEGATIVES), USUAL_NEGATIVES);
    for (*start = listing->count; *start > 0; --*start) {
        struct listed_example example = listing->examples[*start - 1];

        if (example.id <= rule->seen_through ||
            (held.positives >= positives && held.negatives >= negatives))
            break;
        if (holdout_judges(rule, example))
            tally_add(&held, example);
    }
    return tally_check(held, "to judge a new version on", err) &&
           tally_check(tally_first(listing, *start), "before the newest", err);
}

bool holdout_is_lopsided(const struct listing *listing, const struct holdout_rule *rule)
{
    struct tally all = tally_first(listing, listing->count), unseen = {0};
    struct error too_few;
    size_t start, new_judges = 0;

    for (size_t i = 0; i < listing->count; i++) {
        struct listed_example example = listing->examples[i];

        if (example.id > rule->seen_through) {
            tally_add(&unseen, example);
            new_judges += example.label > 0 && holdout_judges(rule, example);
        }
    }
    if (rule->chosen && new_judges < GATE_FEWEST_POSITIVES)
        return false;
    if (GATE_STALE_ONE_IN * unseen.positives < all.positives &&
        GATE_STALE_ONE_IN * unseen.negatives < all.negatives)
        return false;
    if (!holdout_find(&start, listing, rule, &too_few))
        return true;

    struct tally learnt = tally_first(listing, start);
    return 2 * learnt.positives < all.positives || 2 * learnt.negatives < all.negatives;
}

void holdout_thin(struct holdout_rule *rule, const struct listing *listing, size_t start)
{
    struct tally all = tally_first(listing, listing->count), before = tally_first(listing, start);

    rule->thinning[0] = (all.negatives - before.negatives) / THINNED_TO;
    rule->thinning[1] = (all.positives - before.positives) / THINNED_TO;
}

bool listing_spread(struct listing *listing, size_t count, struct error *err)
{
    struct listed_example *old = memory_copy(listing->examples, count * sizeof *old, err);
    size_t positives = tally_first(listing, count).positives;
    size_t next[2] = {0}; /* where to look for a negative, and for a positive */

    if (!old)
        return false;
    for (size_t i = 0; i < count; i++) {
        bool positive = (i + 1) * positives / count > i * positives / count;

        while ((old[next[positive]].label > 0) != positive)
            next[positive]++;
        listing->examples[i] = old[next[positive]++];
    }
    free(old);
    return true;
}

static int likeliest_first(const void *left, const void *right)
{
    const struct prediction *a = left, *b = right;

    return (a->chance < b->chance) - (a->chance > b->chance);
}

static size_t count_positives(const struct prediction *predictions, size_t count)
{
    size_t positives = 0;

    for (size_t i = 0; i < count; i++)
        positives += predictions[i].positive;
    return positives;
}

/*
 * As in scikit-learn: the precision at each distinct chance, weighted by the recall that it adds.
 * With `random`, the positives are dealt out anew among the sorted predictions.
 */
static double average_precision(const struct prediction *sorted, size_t count, size_t positives,
                                struct random *random)
{
    size_t found = 0, counted = 0;
    double sum = 0;

    for (size_t i = 0; i < count && counted < positives; i++) {
        found += random ? random_below(random, count - i) < positives - found : sorted[i].positive;
        if (found > counted && (i + 1 == count || sorted[i + 1].chance != sorted[i].chance)) {
            sum += (double)(found - counted) * (double)found / (double)(i + 1);
            counted = found;
        }
    }
    return positives > 0 ? sum / (double)positives : 0;
}

static double share(size_t part, size_t whole)
{
    return (double)part / (double)max_size(whole, 1);
}

struct online_metrics gate_measure(struct prediction *predictions, size_t count)
{
    size_t positives = count_positives(predictions, count);
    size_t predicted = 0, right = 0, skipped = 0, kept = 0;
    double loss = 0;

    qsort(predictions, count, sizeof *predictions, likeliest_first);
    for (const struct prediction *p = predictions; p < predictions + count; p++) {
        loss += cross_entropy_of(p->likelihood) / (double)count;
        predicted += p->predicted;
        right += p->predicted && p->positive;
        skipped += p->skip;
        kept += p->positive && !p->skip;
    }
    return (struct online_metrics){
        .programs = count,
        .positives = positives,
        .average_precision = average_precision(predictions, count, positives, NULL),
        .loss = loss,
        .precision = share(right, predicted),
        .recall = share(right, positives),
        .skip_share = share(skipped, count),
        .skip_recall = share(kept, positives),
    };
}

/* A permutation test, so it is as strict with five positives as with a hundred. */
bool gate_beats_guessing(struct prediction *predictions, size_t count)
{
    struct online_metrics own = gate_measure(predictions, count);
    double guessing = share(own.positives, count);
    struct random random = {0};
    bool beats = own.average_precision > guessing + least_lift * (1 - guessing);

    for (size_t i = 0; beats && i < SHUFFLES; i++)
        beats =
            own.average_precision > average_precision(predictions, count, own.positives, &random);
    return beats;
}

bool gate_decide(const struct verdict *verdict, char reason[ONLINE_REASON_SIZE])
{
    const struct online_metrics *own = &verdict->candidate, *old = &verdict->predecessor;
    bool ranks_worse = own->average_precision < old->average_precision - precision_slack;
    bool fits_worse = old->programs > 0 && verdict->same_labels &&
                      own->loss > old->loss * loss_slack + negligible_loss;
    size_t used = (size_t)snprintf(reason, ONLINE_REASON_SIZE,
                                   "on the newest %zu examples, with %zu positives, its ",
                                   own->programs, own->positives);
    char *rest = reason + used;
    size_t room = ONLINE_REASON_SIZE - used;

    if (!verdict->beats_guessing)
        snprintf(rest, room, "average precision of %.3f is not clearly above the %.3f of guessing",
                 own->average_precision, share(own->positives, own->programs));
    else if (ranks_worse)
        snprintf(rest, room, "average precision of %.3f is below its predecessor's %.3f",
                 own->average_precision, old->average_precision);
    else if (fits_worse)
        snprintf(rest, room, "loss of %.4f is above its predecessor's %.4f", own->loss, old->loss);
    else
        snprintf(rest, room, "average precision is %.3f, where guessing gives %.3f",
                 own->average_precision, share(own->positives, own->programs));
    return verdict->beats_guessing && !ranks_worse && !fits_worse;
}
