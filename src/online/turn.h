/* The work of the rounds' thread. On its turn, a classifier gets a review or a round. */
#pragma once

#include "window.h"

/* An example to test on. */
struct test {
    struct listed_example example; /* with its weight in the test */
    size_t from_end; /* of the listing, which is the same in a window and in its recent copy */
};

struct turn {
    struct round_context *context;
    struct online *online;
    struct record start;        /* as it was when the work began */
    struct classifier *serving; /* NULL if none does */
    const char *targets[REACH_MOST_WAYPOINTS];
    struct window *window;

    struct test *tests; /* in order of time */
    size_t test_count;
    struct reach_outcome *outcomes; /* of the last classifier that took the tests */
    size_t outcome_count;
};

typedef bool turn_work(struct turn *turn, struct error *err);

/* Learns a candidate, tests it, and logs the outcome. With too few examples, notes the reason. */
bool round_run(struct turn *turn, struct error *err);

/*
 * Scores the version that serves on the newest examples, and suspends or resumes its skipping. A
 * version's first review also finds its top calls.
 */
bool review_run(struct turn *turn, struct error *err);

/* Does the work, unless the classifier has been deleted. */
bool turn_take(struct round_context *context, const char *name, turn_work *work, struct error *err);

/* Takes the database's lock. If another change came first, fails with ERROR_CANCELLED. */
bool turn_begin_commit(const struct turn *turn, struct error *err);

/* Always follows it. To have been overtaken is no failure here. */
bool turn_end_commit(const struct turn *turn, bool ok, struct error *err);

/* A suspension ends only when enough examples show that it may. */
void turn_set_suspension(const struct turn *turn, const char *version,
                         const struct gate_review *review);

/* Takes the window's examples from `start` on that the rule lets in. */
bool tests_choose(struct turn *turn, const struct window *window, size_t start,
                  const struct holdout_rule *rule, struct error *err);

/* These two fill the outcomes. */
bool tests_run_model(struct turn *turn, const struct window *window,
                     const struct reach_model *model, struct error *err);
bool tests_run_serving(struct turn *turn, struct error *err);

/* Whether the window's set has all that the serving version reads. */
bool tests_can_use_set(const struct turn *turn);

static inline bool is_reach(const struct classifier *classifier)
{
    return classifier->file->kind == CLASSIFIER_REACH;
}
