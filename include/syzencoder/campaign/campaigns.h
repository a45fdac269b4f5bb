/*
 * A campaign learns from one fuzzer's executions which programs will find new coverage, and chooses
 * among the programs that the fuzzer draws. docs/internals/campaigns.md has the method.
 *
 * Safe from any thread. All but campaigns_visit() may wait for the disk, so keep them off an event
 * loop.
 */
#pragma once

#include "syzencoder/campaign/outline.h"
#include "syzencoder/service/classifiers.h"

enum { CAMPAIGNS_MOST = 16, CAMPAIGN_LIFTS = 200, CAMPAIGN_PERIOD = 500 };

/* What a draw usually costs, as a share of an execution. About a tenth of the draws then run. */
#define CAMPAIGN_USUAL_COST 0.05

struct campaigns;

/* Opens the campaigns in a state folder that the caller has locked. A bad file is only logged. */
struct campaigns *campaigns_open(const char *folder, struct error *err);
void campaigns_close(struct campaigns *all);

/* Learns from programs that have run. The first of them start the campaign. */
bool campaigns_learn(struct campaigns *all, const char *name, const struct outline *executions,
                     size_t count, struct error *err);

struct choice {
    uint64_t identity;
    float score; /* the finds to expect, for what it costs to run */
    bool run;
};

/*
 * Fills in `choices`, [count]. `cost` is that of drawing and scoring a program, as a share of that
 * of running one. A campaign that has not started, or has found little, runs all.
 */
bool campaigns_choose(struct campaigns *all, const char *name, struct choice *choices,
                      const struct outline *programs, size_t count, double cost, struct error *err);

/* Older runs count for less and less. */
struct lift_tally {
    float runs, finds;
};

struct lift_point {
    uint64_t measured;
    float lift;
};

struct campaign_status {
    char name[CLASSIFIER_NAME_SIZE];
    uint64_t executions, finds;
    uint64_t scored, chosen;
    uint64_t measured; /* chosen programs whose execution was reported */
    float draws;       /* for each of the best that runs */
    struct lift_tally best, random;
    float lift; /* NaN if it is not known yet */
    struct lift_point points[CAMPAIGN_LIFTS];
    size_t point_count;
};

bool campaigns_status(struct campaigns *all, const char *name, struct campaign_status *status,
                      struct error *err);

typedef void campaign_visitor(const struct campaign_status *status, void *data);

/* Calls `visit` for each, under a lock that is never held for long. */
void campaigns_visit(struct campaigns *all, campaign_visitor *visit, void *data);

bool campaigns_delete(struct campaigns *all, const char *name, struct error *err);
