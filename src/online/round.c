#include "window.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"
#include "syzencoder/online/explain.h"
#include "syzencoder/reach/labels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXPLAINED_POSITIVES = 64, FEWEST_REVIEWED_NEGATIVES = 100 };

/* An example to test on. */
struct test {
    struct listed_example example; /* with its weight in the test */
    size_t from_end; /* of the listing, which is the same in a window and in its recent copy */
};

/* A round or a review. */
struct round {
    struct round_context *context;
    struct online *online;
    struct record start;        /* as it was when the work began */
    struct classifier *serving; /* NULL if none does */
    struct buffer target_text;
    const char *targets[REACH_MOST_STEPS];
    struct window *window;

    struct test *tests; /* in order of time */
    size_t test_count;
    struct reach_outcome *outcomes; /* of the last classifier that took the tests */
    size_t outcome_count;
};

struct candidate {
    struct window *window;
    size_t learnt; /* how many of the window's examples it learns from */
    int64_t learn_after;
    struct reach_model model;
    struct gate_score score; /* on the held-out examples */
};

static bool round_begin(struct round *round, struct round_context *context, const char *name,
                        struct error *err)
{
    struct online *online = context->online;

    *round = (struct round){context, online, .serving = NULL};
    pthread_mutex_lock(&online->db_lock);

    bool ok = versions_begin(online, &round->start, name, err) &&
              learndb_read_targets(online->db, round->start.id, &round->target_text, err);
    round->serving = classifiers_peek(online->service->classifiers, name);
    online_split_targets(round->targets, round->target_text.data);
    ok = online_end(online, name, ok, err);
    pthread_mutex_unlock(&online->db_lock);
    return ok && (!round->start.id || (round->window = window_update(context, &round->start, err)));
}

static void round_release(struct round *round)
{
    classifier_drop(round->serving);
    buffer_release(&round->target_text);
    free(round->tests);
    free(round->outcomes);
}

/* Takes the database's lock. If another change came first, fails with ERROR_CANCELLED. */
static bool begin_commit(const struct round *round, struct error *err)
{
    struct record now;

    pthread_mutex_lock(&round->online->db_lock);
    return versions_begin(round->online, &now, round->start.summary.name, err) &&
           ((now.id == round->start.id && now.entry == round->start.entry &&
             now.seen_through == round->start.seen_through) ||
            error_set(err, ERROR_CANCELLED, "the classifier was changed meanwhile"));
}

static bool end_commit(const struct round *round, bool ok, struct error *err)
{
    bool overtaken = !ok && err->kind == ERROR_CANCELLED;

    ok = online_end(round->online, round->start.summary.name, ok, err);
    pthread_mutex_unlock(&round->online->db_lock);
    return ok || overtaken;
}

static int oldest_first(const void *left, const void *right)
{
    const struct test *a = left, *b = right;

    return (a->example.id > b->example.id) - (a->example.id < b->example.id);
}

/* Takes the window's examples from `start` on that the rule lets in. */
static bool choose_tests(struct round *round, const struct window *window, size_t start,
                         const struct holdout_rule *rule, struct error *err)
{
    const struct listing *listing = &window->listing;

    free(round->tests);
    free(round->outcomes);
    round->tests = memory_new(listing->count - start, sizeof *round->tests, err);
    round->outcomes = memory_new(listing->count - start, sizeof *round->outcomes, err);
    if (!round->tests || !round->outcomes)
        return false;
    round->test_count = 0;
    for (size_t i = start; i < listing->count; i++) {
        struct test test = {listing->examples[i], listing->count - i};

        test.example.weight = (float)holdout_weight(rule, test.example);
        if (test.example.weight > 0)
            round->tests[round->test_count++] = test;
    }
    qsort(round->tests, round->test_count, sizeof *round->tests, oldest_first);
    return true;
}

static bool test_model(struct round *round, const struct window *window,
                       const struct reach_model *model, struct error *err)
{
    size_t count = window->listing.count, longest = 0;

    for (size_t i = 0; i < round->test_count; i++)
        longest = max_size(longest, round->tests[i].from_end);

    struct reach_outcome *all =
        reach_set_judge(window->set, model, (struct span){count - longest, count}, NULL, err);
    if (!all)
        return false;
    for (size_t i = 0; i < round->test_count; i++) {
        round->outcomes[i] = all[longest - round->tests[i].from_end];
        round->outcomes[i].weight = round->tests[i].example.weight;
    }
    round->outcome_count = round->test_count;
    free(all);
    return true;
}

static bool is_reach(const struct classifier *classifier)
{
    return classifier->file->kind == CLASSIFIER_REACH;
}

/* The index of its label for programs that reach nothing, or else the count of labels. */
static size_t find_negative_label(const struct classifier *classifier)
{
    size_t index = 0, depth;

    while (!is_reach(classifier) && index < classifier->label_count &&
           !(depth_parse(classifier->labels[index].name, 1, &depth) && depth == 0))
        index++;
    return index;
}

/* `skip` is what it would be without a suspension. */
static struct reach_outcome outcome_of_query(const struct classifier *classifier,
                                             const struct query_result *result, size_t negative,
                                             struct listed_example example)
{
    const struct reach_model *model = &classifier->file->reach;
    double chance = 1 - result->probabilities[negative];
    double likelihood = example.label > 0 ? chance : result->probabilities[negative];

    if (is_reach(classifier))
        likelihood = result->probabilities[min_size(example.label, model->steps)];
    return (struct reach_outcome){
        .weight = example.weight,
        .chance = chance,
        .likelihood = likelihood,
        .positive = example.label > 0,
        .predicted = result->label != negative,
        .skip = result->skip || (classifier->skip_suspended && chance < model->threshold),
    };
}

/* One whose labels say nothing of reach has no outcomes. */
static bool test_by_queries(struct round *round, struct error *err)
{
    const struct query_options options = {.classifier = round->serving};
    size_t negative = find_negative_label(round->serving);
    struct stored_example stored = {0};
    bool ok = true;

    round->outcome_count = 0;
    for (size_t i = 0; ok && negative < round->serving->label_count && i < round->test_count; i++) {
        struct listed_example example = round->tests[i].example;
        struct query *query = NULL;

        ok = online_fetch(round->online, example.id, &stored, err) &&
             (!stored.example.program.data ||
              pacer_ask(&round->context->pacer, &query, QUERY_CLASSIFY, &options,
                        stored.example.program, err));
        if (query)
            round->outcomes[round->outcome_count++] =
                outcome_of_query(round->serving, query->results, negative, example);
        query_free(query);
    }
    buffer_release(&stored.bytes);
    return ok;
}

/* Whether the window's set has all that the serving version reads. */
static bool can_test_from_set(const struct round *round)
{
    return is_reach(round->serving) &&
           (round->serving->file->reach.width == 0 || round->context->vectors);
}

static bool test_serving(struct round *round, struct error *err)
{
    return can_test_from_set(round)
               ? test_model(round, round->window, &round->serving->file->reach, err)
               : test_by_queries(round, err);
}

/* A suspension ends only when enough examples show that it may. */
static void set_suspension(const struct round *round, const char *version,
                           const struct gate_review *review)
{
    const char *name = round->start.summary.name;
    bool was = round->serving && round->serving->skip_suspended;
    bool suspended = review->fault || (was && review->score.metrics.programs == 0);

    if (suspended && !was)
        log_warning("version %s of %s skips nothing for now: %s", version, name, review->fault);
    else if (was && !suspended)
        log_info("version %s of %s skips again", version, name);
    classifiers_suspend_skip(round->online->service->classifiers, name, version, suspended);
}

static bool yield_to_serving(void *pacer, size_t done, size_t total, struct error *err)
{
    (void)done, (void)total;
    return pacer_yield(pacer, err);
}

/* Fits the candidate, and scores it on the tests that are chosen. */
static bool learn(struct round *round, struct candidate *candidate, struct error *err)
{
    struct reach_args args = {
        .count = candidate->learnt,
        .steps = round->start.summary.steps,
        .targets = round->targets[0] ? round->targets : NULL,
        .head = &round->context->head,
        .recall = round->online->settings->recall,
        .no_encoder = !round->context->vectors,
        .progress = {yield_to_serving, &round->context->pacer},
    };

    if (!reach_fit(&candidate->model, candidate->window->set, &args, err))
        return false;
    /* It serves only if it beats guessing at the gate, which is proof enough. */
    candidate->model.threshold = candidate->model.unproven_threshold;
    if (!test_model(round, candidate->window, &candidate->model, err))
        return false;
    candidate->score = gate_score_of(round->outcomes, round->outcome_count);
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
static bool find_recent_examples(struct round *round, const struct candidate *all,
                                 struct candidate *recent, struct error *err)
{
    size_t held_out = all->window->listing.count - all->learnt;
    const struct reach_model *witness =
        round->serving && can_test_from_set(round) ? &round->serving->file->reach : &all->model;

    if (!choose_tests(round, all->window, 0, &(struct holdout_rule){0}, err) ||
        !test_model(round, all->window, witness, err))
        return false;

    size_t change = gate_find_change(round->outcomes, round->outcome_count);
    if (change == 0)
        return true;
    recent->learn_after = round->tests[change - 1].example.id;
    recent->window = window_copy_recent(all->window, all->learnt, recent->learn_after, err);
    if (!recent->window)
        return false;

    size_t listed = recent->window->listing.count;
    struct error too_few;
    if (listed > held_out && !window_load(round->context, recent->window, err))
        return false;
    if (listed > held_out && recent->window->listing.count == listed &&
        reach_check_counts(recent->window->set, listed - held_out, &too_few))
        recent->learnt = listed - held_out;
    return true;
}

/* A round that has nothing for the history. */
static bool commit_reason(const struct round *round, const char *reason, struct error *err)
{
    return end_commit(round,
                      begin_commit(round, err) &&
                          learndb_end_round(round->online->db, &round->start, reason, err),
                      err);
}

static void log_entry(const struct round *round, const struct online_entry *entry)
{
    log_info("%s version %s of %s after %.1f s: %s", online_event_names[entry->event],
             entry->version, round->start.summary.name, entry->seconds, entry->reason);
}

static bool commit_rejection(const struct round *round, const struct online_entry *entry,
                             struct error *err)
{
    sqlite3 *db = round->online->db;
    int64_t id;
    bool ok = begin_commit(round, err) &&
              learndb_end_round(db, &round->start, "the last candidate was rejected", err) &&
              learndb_log(db, round->start.id, entry, &id, err);

    if (ok)
        log_entry(round, entry);
    return end_commit(round, ok, err);
}

/* A candidate may be better than its predecessor and still fail, so it is reviewed first. */
static bool commit_promotion(struct round *round, const struct candidate *candidate,
                             const struct online_entry *entry, const struct buffer *file,
                             struct error *err)
{
    struct online *online = round->online;
    struct record next = round->start;

    next.learn_after = candidate->learn_after;
    next.seen_through = 0;
    for (size_t i = 0; i < candidate->learnt; i++) {
        if (candidate->window->listing.examples[i].id > next.seen_through)
            next.seen_through = candidate->window->listing.examples[i].id;
    }
    if (!choose_tests(round, candidate->window, candidate->learnt,
                      &(struct holdout_rule){.seen_through = next.seen_through}, err) ||
        !test_model(round, candidate->window, &candidate->model, err))
        return false;

    struct gate_review review =
        gate_review(round->outcomes, round->outcome_count, candidate->model.recall);
    /* A file that was put in the folder without a SIGHUP must not be overwritten. */
    classifiers_refresh(online->service->classifiers, next.summary.name);

    bool ok = begin_commit(round, err) && learndb_end_round(online->db, &next, NULL, err);
    if (ok)
        set_suspension(round, entry->version, &review);
    ok = ok && versions_promote(online, &next, entry, file, err);
    if (ok)
        log_entry(round, entry);
    else
        classifiers_suspend_skip(online->service->classifiers, next.summary.name, entry->version,
                                 false);
    if (ok && next.learn_after != round->start.learn_after)
        log_info("%s now learns only from examples since its stream changed", next.summary.name);
    return end_commit(round, ok, err);
}

static bool serialize(const struct round *round, const struct reach_model *model,
                      struct buffer *file, char version[CLASSIFIER_VERSION_SIZE], struct error *err)
{
    const char *labels[REACH_MOST_STEPS + 1];
    char names[REACH_MOST_STEPS + 1][DEPTH_NAME_SIZE], hex[DIGEST_HEX_SIZE];

    for (size_t label = 0; label <= model->steps; label++)
        labels[label] = depth_name(names[label], label, model->steps);
    if (!classifier_serialize_reach(file, model, labels, round->online->service->model, err))
        return false;

    struct digest digest = digest_of(file->data, file->size);
    digest_to_hex(hex, &digest);
    memcpy(version, hex, CLASSIFIER_VERSION_SIZE - 1);
    return true;
}

static bool put_to_gate(struct round *round, const struct candidate *candidate,
                        const struct gate_score *predecessor, double started, struct error *err)
{
    struct online_entry entry = {.at = clock_unix_seconds(),
                                 .seconds = clock_seconds() - started,
                                 .metrics = candidate->score.metrics,
                                 .predecessor = predecessor->metrics};
    bool same_labels =
        round->serving && max_size(round->serving->file->reach.steps, 1) == candidate->model.steps;
    bool passed = gate_decide(entry.reason, &candidate->score, predecessor, same_labels);
    struct buffer file = {0};
    bool ok = serialize(round, &candidate->model, &file, entry.version, err);

    entry.event = passed ? ONLINE_PROMOTED : ONLINE_REJECTED;
    if (ok && strcmp(entry.version, round->start.summary.version) == 0) {
        ok = commit_reason(round, "the last round learnt nothing new", err);
    } else if (ok) {
        ok = passed ? commit_promotion(round, candidate, &entry, &file, err)
                    : commit_rejection(round, &entry, err);
    }
    buffer_release(&file);
    return ok;
}

static bool learn_and_judge(struct round *round, size_t learnt, struct holdout_rule rule,
                            double started, struct error *err)
{
    struct candidate all = {round->window, learnt, .learn_after = round->start.learn_after};
    struct candidate recent = {0};
    struct gate_score predecessor = {0};

    if (round->serving && !is_reach(round->serving))
        holdout_sample(&rule, &round->window->listing, learnt);

    bool ok = choose_tests(round, round->window, learnt, &rule, err) && learn(round, &all, err);
    if (ok && round->serving && (ok = test_serving(round, err)))
        predecessor = gate_score_of(round->outcomes, round->outcome_count);
    if (ok && gate_fits_poorly(&all.score) && gate_fits_poorly(&predecessor))
        ok = find_recent_examples(round, &all, &recent, err);
    if (ok && recent.learnt > 0)
        ok = choose_tests(round, round->window, learnt, &rule, err) && learn(round, &recent, err);
    ok = ok && put_to_gate(round, gate_prefers_recent(&recent.score, &all.score) ? &recent : &all,
                           &predecessor, started, err);
    window_free(recent.window);
    reach_model_release(&recent.model);
    reach_model_release(&all.model);
    return ok;
}

static bool run(struct round *round, struct error *err)
{
    const struct record *start = &round->start;
    const struct listing *listing = &round->window->listing;
    struct holdout_rule rule = {.seen_through = start->seen_through,
                                .new_positives =
                                    start->arrived.positives - start->last_round.positives,
                                .chosen = start->chosen};
    double started = clock_seconds();
    struct error why_not;
    size_t learnt;

    if (holdout_needs_spreading(listing, &rule)) {
        rule.seen_through = 0;
        if (!window_spread(round->window, err))
            return false;
    }
    if (holdout_find(&learnt, listing, &rule, &why_not) &&
        !window_load(round->context, round->window, err))
        return false;

    /* Raised labels are tested on only if the others are too few. */
    rule.without_raised = round->serving != NULL;
    rule.without_raised &= holdout_find(&learnt, listing, &rule, &why_not);
    return holdout_find(&learnt, listing, &rule, &why_not)
               ? learn_and_judge(round, learnt, rule, started, err)
               : commit_reason(round, why_not.message, err);
}

bool round_run(struct round_context *context, const char *name, struct error *err)
{
    struct round round;
    bool ok = round_begin(&round, context, name, err) && (!round.window || run(&round, err));

    round_release(&round);
    return ok;
}

/* One of kind pooled is slow and never skips, so it gets fewer tests, and only when it is new. */
static bool test_for_review(struct round *round, struct error *err)
{
    const struct listing *listing = &round->window->listing;
    struct holdout_rule rule = {.seen_through = round->start.seen_through};
    bool is_slow = !is_reach(round->serving);
    size_t wanted = is_slow ? GATE_USUAL_POSITIVES : GATE_MOST_POSITIVES;

    if (is_slow && round->start.explained && round->start.summary.metrics.programs > 0)
        return true;
    if (can_test_from_set(round) && !window_load(round->context, round->window, err))
        return false;

    size_t start = listing->count, positives = 0, unseen_positives = 0;
    while (start > 0 &&
           (positives < wanted || listing->count - start - positives < FEWEST_REVIEWED_NEGATIVES)) {
        struct listed_example example = listing->examples[--start];

        positives += example.label > 0;
        unseen_positives += example.label > 0 && example.id > rule.seen_through;
    }
    /* An upload or a rollback has not passed the gate, so it cannot wait for new examples. */
    if (round->start.chosen && unseen_positives < GATE_USUAL_POSITIVES)
        rule.seen_through = 0;
    if (is_slow)
        holdout_sample(&rule, listing, start);
    return choose_tests(round, round->window, start, &rule, err) && test_serving(round, err);
}

static bool find_top_calls(const struct round *round, struct online_call calls[ONLINE_MOST_CALLS],
                           size_t *count, struct error *err)
{
    struct explanation explanation = {round->serving, .most_programs = EXPLAINED_POSITIVES};
    const struct ranking *ranking = &explanation.ranking;
    bool ok = online_explain(round->online, &round->context->pacer, &explanation, err);

    *count = min_size(ranking->count, ONLINE_MOST_CALLS);
    for (size_t i = 0; i < *count; i++) {
        snprintf(calls[i].name, sizeof calls[i].name, "%s", ranking->rows[i].name);
        calls[i].weight = ranking->rows[i].weight;
    }
    ranking_release(&explanation.ranking);
    return ok;
}

static bool review(struct round *round, struct error *err)
{
    const struct record *start = &round->start;
    sqlite3 *db = round->online->db;
    struct online_call calls[ONLINE_MOST_CALLS];
    char reason[GATE_REASON_SIZE];
    size_t call_count = 0;

    if (!test_for_review(round, err))
        return false;

    struct gate_review review =
        gate_review(round->outcomes, round->outcome_count, round->serving->file->reach.recall);
    const struct reach_metrics *metrics = &review.score.metrics;
    if (!gate_decide(reason, &review.score, &(struct gate_score){0}, false) && metrics->programs &&
        start->chosen && !start->explained)
        log_warning("version %s of %s may be useless: %s", start->summary.version,
                    start->summary.name, reason);
    if (is_reach(round->serving) && !start->explained &&
        !find_top_calls(round, calls, &call_count, err))
        return false;

    bool ok = begin_commit(round, err);
    if (ok && is_reach(round->serving))
        set_suspension(round, start->summary.version, &review);
    return end_commit(round,
                      ok && learndb_score(db, start->entry, metrics, reason, err) &&
                          learndb_end_review(db, start, calls, call_count, err),
                      err);
}

bool round_review(struct round_context *context, const char *name, struct error *err)
{
    struct round round;
    bool ok = round_begin(&round, context, name, err) &&
              (!round.window || !round.serving || review(&round, err));

    round_release(&round);
    return ok;
}
