#include "chooser.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

enum {
    AS_BEST = 1,
    AT_RANDOM = 2,
    REASONS = AS_BEST | AT_RANDOM,
    MOST_DRAWS = 64,
    LEAST_FINDS = 5
};

static const double random_share = 0.125; /* beside each of the best that runs */
static const float fading = 1 - 1e-5F;    /* of the tallies, at each measured run */

/* Until finds say otherwise, choosing is taken to pay as it did on a recorded run. */
static const double usual_slope = 1.2, usual_finds = 10;

/* The finds that the best would have had at the random sample's rate. */
static double expected_finds(const struct chooser *c)
{
    return c->floats.random.finds * c->floats.best.runs / at_least(c->floats.random.runs, 1);
}

/* NaN while the random sample has found too little. */
static float lift_of(const struct chooser *c)
{
    bool is_known = c->floats.random.finds > LEAST_FINDS - 0.5 && c->floats.best.runs >= 1;

    return is_known ? (float)(c->floats.best.finds / expected_finds(c)) : NAN;
}

/* With one draw for each run, the better half counts as the best, so that the lift is known. */
static double ranked_among(double draws)
{
    return fmax(draws, 2);
}

/* The lift grows about as 1 + slope * log(draws). This gives the most finds for their cost. */
static double best_draws(const struct chooser *c, double cost)
{
    double expected = expected_finds(c), spread = log(ranked_among(c->floats.draws));
    double slope = ((c->floats.best.finds - expected) / spread + usual_slope * usual_finds) /
                   (expected + usual_finds);
    double best = 1, best_yield = 0;

    for (int draws = 1; draws <= MOST_DRAWS; draws++) {
        double runs = draws > 1 ? 1 + random_share : 1;
        double yield = fmin(runs + slope * log(draws), draws) / (runs + cost * draws);

        if (yield > best_yield) {
            best = draws;
            best_yield = yield;
        }
    }
    return best;
}

static int highest_first(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;

    return (a < b) - (a > b);
}

/* Among these scores and the newest before them, so that a request may have a single program. */
static bool find_threshold(float *threshold, struct chooser *c, const struct choice *choices,
                           size_t count, double draws, struct error *err)
{
    size_t earlier = min_size(c->scored, CHOOSER_SCORES - min_size(count, CHOOSER_SCORES));
    float *scores = memory_new(earlier + count, sizeof *scores, err);

    if (!scores)
        return false;
    for (size_t i = 0; i < earlier; i++)
        scores[count + i] = c->floats.scores[(c->scored - 1 - i) % CHOOSER_SCORES];
    for (size_t i = 0; i < count; i++)
        scores[i] = c->floats.scores[c->scored++ % CHOOSER_SCORES] = choices[i].score;
    qsort(scores, earlier + count, sizeof *scores, highest_first);
    *threshold = scores[(size_t)((double)(earlier + count - 1) / draws)];
    free(scores);
    return true;
}

static uint64_t *awaited_slot(struct chooser *c, uint64_t identity)
{
    return &c->awaited[(identity >> 32) % CHOOSER_AWAITED];
}

bool chooser_choose(struct chooser *c, struct choice *choices, size_t count, double cost,
                    struct random *random, struct error *err)
{
    double draws = best_draws(c, cost), sampled = draws > 1 ? random_share / draws : 1;
    float threshold;

    if (!find_threshold(&threshold, c, choices, count, ranked_among(draws), err))
        return false;
    c->floats.draws = (float)draws;
    for (struct choice *choice = choices; choice < choices + count; choice++) {
        unsigned reasons = (choice->score >= threshold ? AS_BEST : 0) |
                           (random_unit(random) < sampled ? AT_RANDOM : 0);

        choice->run = reasons != 0;
        c->chosen += choice->run;
        if (choice->run)
            *awaited_slot(c, choice->identity) = (choice->identity & ~(uint64_t)REASONS) | reasons;
    }
    return true;
}

static void tally(struct lift_tally *t, bool ran, bool found)
{
    t->runs = t->runs * fading + (float)ran;
    t->finds = t->finds * fading + (float)(ran && found);
}

void chooser_observe(struct chooser *c, uint64_t identity, bool found)
{
    uint64_t *slot = awaited_slot(c, identity);

    if ((*slot ^ identity) > REASONS)
        return;
    tally(&c->floats.best, *slot & AS_BEST, found);
    tally(&c->floats.random, *slot & AT_RANDOM, found);
    *slot = 0;

    float lift = lift_of(c);
    if (++c->measured % CAMPAIGN_PERIOD == 0)
        c->floats.lifts[(c->measured / CAMPAIGN_PERIOD - 1) % CAMPAIGN_LIFTS] =
            isnan(lift) ? -1 : lift;
}

void chooser_report(const struct chooser *c, struct campaign_status *status)
{
    uint64_t periods = c->measured / CAMPAIGN_PERIOD;

    status->scored = c->scored;
    status->chosen = c->chosen;
    status->measured = c->measured;
    status->draws = at_least(c->floats.draws, 1);
    status->best = c->floats.best;
    status->random = c->floats.random;
    status->lift = lift_of(c);
    status->point_count = 0;
    for (uint64_t i = periods - min_size(periods, CAMPAIGN_LIFTS); i < periods; i++) {
        float lift = c->floats.lifts[i % CAMPAIGN_LIFTS];

        if (lift >= 0)
            status->points[status->point_count++] =
                (struct lift_point){(i + 1) * CAMPAIGN_PERIOD, lift};
    }
}
