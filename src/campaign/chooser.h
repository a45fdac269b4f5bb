/*
 * Decides which scores are to run, and measures what that brings. It runs the best of every so
 * many draws, and a random sample of all of them. The lift is the ratio of their rates of finds.
 */
#pragma once

#include "syzencoder/base/random.h"
#include "syzencoder/campaign/campaigns.h"

enum { CHOOSER_SCORES = 1024, CHOOSER_AWAITED = 1 << 16 };

struct chooser {
    struct {
        float scores[CHOOSER_SCORES]; /* the newest */
        float draws;                  /* for each run, lately */
        struct lift_tally best, random;
        float lifts[CAMPAIGN_LIFTS]; /* a ring, with one for each CAMPAIGN_PERIOD measured runs */
    } floats;
    uint64_t scored, chosen, measured;
    uint64_t awaited[CHOOSER_AWAITED]; /* identities, with why each is to run in the low bits */
};

/* Sets each one's `run`, from its `score`. `cost` is as for campaigns_choose(). */
bool chooser_choose(struct chooser *chooser, struct choice *choices, size_t count, double cost,
                    struct random *random, struct error *err);

void chooser_observe(struct chooser *chooser, uint64_t identity, bool found);

void chooser_report(const struct chooser *chooser, struct campaign_status *status);
