/* A round learns a candidate from all but the newest examples, and puts it to the gate on those. */
#include "turn.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"
#include "syzencoder/reach/labels.h"

#include <string.h>

struct candidate {
    struct window *window;
    size_t learnt; /* how many of the window's examples it learns from */
    int64_t learn_after;
    struct reach_model model;
    struct gate_score score; /* on the held-out examples */
};

static bool yield_to_serving(void *pacer, size_t done, size_t total, struct error *err)
{
    (void)done, (void)total;
    return pacer_yield(pacer, err);
}

/* Fits the candidate, and scores it on the tests that are chosen. */
static bool learn(struct turn *turn, struct candidate *candidate, struct error *err)
{
    struct reach_args args = {
        .count = candidate->learnt,
        .waypoints = turn->start.summary.waypoints,
        .targets = turn->targets[0] ? turn->targets : NULL,
        .head = &turn->context->head,
        .recall = turn->online->settings->recall,
        .no_encoder = !turn->context->vectors,
        .progress = {yield_to_serving, &turn->context->pacer},
    };

    if (!reach_fit(&candidate->model, candidate->window->set, &args, err))
        return false;
    /* It serves only if it beats guessing at the gate, which is proof enough. */
    candidate->model.threshold = candidate->model.unproven_threshold;
    if (!tests_run_model(turn, candidate->window, &candidate->model, err))
        return false;
    candidate->score = gate_score_of(turn->outcomes, turn->outcome_count);
    /* The fit's own metrics are then of a threshold of 0. */
    if (!candidate->model.beats_guessing)
        candidate->model.metrics = candidate->score.metrics;
    return true;
}

/*
 * After a kernel change, old examples contradict new ones. The version that serves shows where that
 * starts, since it is wrong more often from there on. Sets `recent` up to learn from the later
 * side, if there is one with enough examples.
 */
static bool find_recent_examples(struct turn *turn, const struct candidate *all,
                                 struct candidate *recent, struct error *err)
{
    size_t held_out = all->window->listing.count - all->learnt;
    const struct reach_model *witness =
        turn->serving && tests_can_use_set(turn) ? &turn->serving->file->reach : &all->model;

    if (!tests_choose(turn, all->window, 0, &(struct holdout_rule){0}, err) ||
        !tests_run_model(turn, all->window, witness, err))
        return false;

    size_t change = gate_find_change(turn->outcomes, turn->outcome_count);
    if (change == 0)
        return true;
    recent->learn_after = turn->tests[change - 1].example.id;
    recent->window = window_copy_recent(all->window, all->learnt, recent->learn_after, err);
    if (!recent->window)
        return false;

    size_t listed = recent->window->listing.count;
    struct error too_few;
    if (listed > held_out && !window_load(turn->context, recent->window, err))
        return false;
    if (listed > held_out && recent->window->listing.count == listed &&
        reach_check_counts(recent->window->set, listed - held_out, &too_few))
        recent->learnt = listed - held_out;
    return true;
}

/* A round that has nothing for the history. */
static bool commit_reason(const struct turn *turn, const char *reason, struct error *err)
{
    return turn_end_commit(turn,
                           turn_begin_commit(turn, err) &&
                               learndb_end_round(turn->online->db, &turn->start, reason, err),
                           err);
}

static void log_entry(const struct turn *turn, const struct online_entry *entry)
{
    log_info("%s version %s of %s after %.1f s: %s", online_event_names[entry->event],
             entry->version, turn->start.summary.name, entry->seconds, entry->reason);
}

static bool commit_rejection(const struct turn *turn, const struct online_entry *entry,
                             struct error *err)
{
    sqlite3 *db = turn->online->db;
    int64_t id;
    bool ok = turn_begin_commit(turn, err) &&
              learndb_end_round(db, &turn->start, "the last candidate was rejected", err) &&
              learndb_log(db, turn->start.id, entry, &id, err);

    if (ok)
        log_entry(turn, entry);
    return turn_end_commit(turn, ok, err);
}

/* A candidate may be better than its predecessor and still fail, so it is reviewed first. */
static bool commit_promotion(struct turn *turn, const struct candidate *candidate,
                             const struct online_entry *entry, const struct buffer *file,
                             struct error *err)
{
    struct online *online = turn->online;
    struct record next = turn->start;

    next.learn_after = candidate->learn_after;
    next.seen_through = 0;
    for (size_t i = 0; i < candidate->learnt; i++) {
        if (candidate->window->listing.examples[i].id > next.seen_through)
            next.seen_through = candidate->window->listing.examples[i].id;
    }
    if (!tests_choose(turn, candidate->window, candidate->learnt,
                      &(struct holdout_rule){.seen_through = next.seen_through}, err) ||
        !tests_run_model(turn, candidate->window, &candidate->model, err))
        return false;

    struct gate_review review =
        gate_review(turn->outcomes, turn->outcome_count, candidate->model.recall);
    /* A file that was put in the folder without a SIGHUP must not be overwritten. */
    classifiers_refresh(online->service->classifiers, next.summary.name);

    bool ok = turn_begin_commit(turn, err) && learndb_end_round(online->db, &next, NULL, err);
    if (ok)
        turn_set_suspension(turn, entry->version, &review);
    ok = ok && versions_promote(online, &next, entry, file, err);
    if (ok)
        log_entry(turn, entry);
    else
        classifiers_suspend_skip(online->service->classifiers, next.summary.name, entry->version,
                                 false);
    if (ok && next.learn_after != turn->start.learn_after)
        log_info("%s now learns only from examples since its stream changed", next.summary.name);
    return turn_end_commit(turn, ok, err);
}

static bool serialize(const struct turn *turn, const struct reach_model *model, struct buffer *file,
                      char version[CLASSIFIER_VERSION_SIZE], struct error *err)
{
    const char *labels[REACH_MOST_WAYPOINTS + 1];
    char names[REACH_MOST_WAYPOINTS + 1][DEPTH_NAME_SIZE], hex[DIGEST_HEX_SIZE];

    for (size_t label = 0; label <= model->waypoints; label++)
        labels[label] = depth_name(names[label], label, model->waypoints);
    if (!classifier_serialize_reach(file, model, labels, turn->online->service->model, err))
        return false;

    struct digest digest = digest_of(file->data, file->size);
    digest_to_hex(hex, &digest);
    memcpy(version, hex, CLASSIFIER_VERSION_SIZE - 1);
    return true;
}

static bool put_to_gate(struct turn *turn, const struct candidate *candidate,
                        const struct gate_score *predecessor, double started, struct error *err)
{
    struct online_entry entry = {.at = clock_unix_seconds(),
                                 .seconds = clock_seconds() - started,
                                 .metrics = candidate->score.metrics,
                                 .predecessor = predecessor->metrics};
    bool same_labels = turn->serving && max_size(turn->serving->file->reach.waypoints, 1) ==
                                            candidate->model.waypoints;
    bool passed = gate_decide(entry.reason, &candidate->score, predecessor, same_labels);
    struct buffer file = {0};
    bool ok = serialize(turn, &candidate->model, &file, entry.version, err);

    entry.event = passed ? ONLINE_PROMOTED : ONLINE_REJECTED;
    if (ok && strcmp(entry.version, turn->start.summary.version) == 0) {
        ok = commit_reason(turn, "the last round learnt nothing new", err);
    } else if (ok) {
        ok = passed ? commit_promotion(turn, candidate, &entry, &file, err)
                    : commit_rejection(turn, &entry, err);
    }
    buffer_release(&file);
    return ok;
}

static bool learn_and_judge(struct turn *turn, size_t learnt, struct holdout_rule rule,
                            double started, struct error *err)
{
    struct candidate all = {turn->window, learnt, .learn_after = turn->start.learn_after};
    struct candidate recent = {0};
    struct gate_score predecessor = {0};

    if (turn->serving && !is_reach(turn->serving))
        holdout_sample(&rule, &turn->window->listing, learnt);

    bool ok = tests_choose(turn, turn->window, learnt, &rule, err) && learn(turn, &all, err);
    if (ok && turn->serving && (ok = tests_run_serving(turn, err)))
        predecessor = gate_score_of(turn->outcomes, turn->outcome_count);
    if (ok && gate_fits_poorly(&all.score) && gate_fits_poorly(&predecessor))
        ok = find_recent_examples(turn, &all, &recent, err);
    if (ok && recent.learnt > 0)
        ok = tests_choose(turn, turn->window, learnt, &rule, err) && learn(turn, &recent, err);
    ok = ok && put_to_gate(turn, gate_prefers_recent(&recent.score, &all.score) ? &recent : &all,
                           &predecessor, started, err);
    window_free(recent.window);
    reach_model_release(&recent.model);
    reach_model_release(&all.model);
    return ok;
}

bool round_run(struct turn *turn, struct error *err)
{
    const struct record *start = &turn->start;
    const struct listing *listing = &turn->window->listing;
    struct holdout_rule rule = {.seen_through = start->seen_through,
                                .new_positives =
                                    start->arrived.positives - start->last_round.positives,
                                .chosen = start->chosen};
    double started = clock_seconds();
    struct error why_not;
    size_t learnt;

    if (holdout_needs_spreading(listing, &rule)) {
        rule.seen_through = 0;
        if (!window_spread(turn->window, err))
            return false;
    }
    if (holdout_find(&learnt, listing, &rule, &why_not) &&
        !window_load(turn->context, turn->window, err))
        return false;

    /* Raised labels are tested on only if the others are too few. */
    rule.without_raised = turn->serving != NULL;
    rule.without_raised &= holdout_find(&learnt, listing, &rule, &why_not);
    return holdout_find(&learnt, listing, &rule, &why_not)
               ? learn_and_judge(turn, learnt, rule, started, err)
               : commit_reason(turn, why_not.message, err);
}
