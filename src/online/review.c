/* A review tests the version that serves on the examples that have come since it was learnt. */
#include "turn.h"

#include "syzencoder/base/log.h"
#include "syzencoder/online/explain.h"

#include <math.h>
#include <stdio.h>

enum { EXPLAINED_POSITIVES = 64, FEWEST_REVIEWED_NEGATIVES = 100 };

/* One of kind pooled is slow and never skips, so it gets fewer tests, and only when it is new. */
static bool test_for_review(struct turn *turn, struct error *err)
{
    const struct listing *listing = &turn->window->listing;
    struct holdout_rule rule = {.seen_through = turn->start.seen_through};
    bool is_slow = !is_reach(turn->serving);
    size_t wanted = is_slow ? GATE_USUAL_POSITIVES : GATE_MOST_POSITIVES;

    if (is_slow && turn->start.explained && turn->start.summary.metrics.programs > 0)
        return true;
    if (tests_can_use_set(turn) && !window_load(turn->context, turn->window, err))
        return false;

    size_t start = listing->count, positives = 0, unseen_positives = 0;
    while (start > 0 &&
           (positives < wanted || listing->count - start - positives < FEWEST_REVIEWED_NEGATIVES)) {
        struct listed_example example = listing->examples[--start];

        positives += example.label > 0;
        unseen_positives += example.label > 0 && example.id > rule.seen_through;
    }
    /* An upload or a rollback has not passed the gate, so it cannot wait for new examples. */
    if (turn->start.chosen && unseen_positives < GATE_USUAL_POSITIVES)
        rule.seen_through = 0;
    if (is_slow)
        holdout_sample(&rule, listing, start);
    return tests_choose(turn, turn->window, start, &rule, err) && tests_run_serving(turn, err);
}

static bool find_top_calls(const struct turn *turn, struct online_call calls[ONLINE_MOST_CALLS],
                           size_t *count, struct error *err)
{
    struct explanation explanation = {turn->serving, .most_programs = EXPLAINED_POSITIVES};
    const struct ranking *ranking = &explanation.ranking;
    bool ok = online_explain(turn->online, &turn->context->pacer, &explanation, err);

    *count = min_size(ranking->count, ONLINE_MOST_CALLS);
    for (size_t i = 0; i < *count; i++) {
        snprintf(calls[i].name, sizeof calls[i].name, "%s", ranking->rows[i].name);
        calls[i].weight = ranking->rows[i].weight;
    }
    ranking_release(&explanation.ranking);
    return ok;
}

bool review_run(struct turn *turn, struct error *err)
{
    const struct record *start = &turn->start;
    sqlite3 *db = turn->online->db;
    struct online_call calls[ONLINE_MOST_CALLS];
    char reason[GATE_REASON_SIZE];
    size_t call_count = 0;

    if (!turn->serving)
        return true;
    if (!test_for_review(turn, err))
        return false;

    struct gate_review review =
        gate_review(turn->outcomes, turn->outcome_count, turn->serving->file->reach.recall);
    struct reach_metrics *metrics = &review.score.metrics;
    /* A new version has too few positives of its own to show what is being missed. */
    if (is_reach(turn->serving))
        metrics->skip_recall = fmin(metrics->skip_recall, listing_recall(&turn->window->listing));
    if (!gate_decide(reason, &review.score, &(struct gate_score){0}, false) && metrics->programs &&
        start->chosen && !start->explained)
        log_warning("version %s of %s may be useless: %s", start->summary.version,
                    start->summary.name, reason);
    if (is_reach(turn->serving) && !start->explained &&
        !find_top_calls(turn, calls, &call_count, err))
        return false;

    bool ok = turn_begin_commit(turn, err);
    if (ok && is_reach(turn->serving))
        turn_set_suspension(turn, start->summary.version, &review);
    return turn_end_commit(turn,
                           ok && learndb_score(db, start->entry, metrics, reason, err) &&
                               learndb_end_review(db, start, calls, call_count, err),
                           err);
}
