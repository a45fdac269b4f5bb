#include "gate.h"
#include "window.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"
#include "syzencoder/service/ranking.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXPLAINED_POSITIVES = 64 };

/* A round or a review, from the state that it found. */
struct round {
    struct round_context *context;
    struct online *online;
    struct record start;
    struct classifier *serving; /* NULL if none does */
    struct buffer target_text;
    const char *targets[REACH_MOST_STEPS];

    struct holdout_rule rule;
    const struct listing *listing;
    struct span newest; /* of the listing */
    struct prediction *predictions;
    size_t prediction_count;
};

static bool round_begin(struct round *round, struct round_context *context, const char *name,
                        struct error *err)
{
    struct online *online = context->online;
    struct error absence;

    *round = (struct round){context, online, .serving = NULL};

    bool ok = online_begin(online, &round->start, name, err) &&
              versions_notice(online, &round->start, err) &&
              store_read_targets(online->db, round->start.id, &round->target_text, err);
    round->serving = classifiers_find(online->service->classifiers, name, &absence);
    online_split_targets(round->targets, round->target_text.data);
    return online_end(online, name, ok, err);
}

static void round_release(struct round *round)
{
    classifier_drop(round->serving);
    buffer_release(&round->target_text);
    free(round->predictions);
}

/* As online_begin(). If another change came first, the work is dropped with ERROR_CANCELLED. */
static bool begin_commit(const struct round *round, struct error *err)
{
    struct record now;

    return online_begin(round->online, &now, round->start.summary.name, err) &&
           versions_notice(round->online, &now, err) &&
           ((now.id == round->start.id && now.entry == round->start.entry &&
             now.seen_through == round->start.seen_through) ||
            error_set(err, ERROR_CANCELLED, "the classifier was changed meanwhile"));
}

static bool end_commit(const struct round *round, bool ok, struct error *err)
{
    bool overtaken = !ok && err->kind == ERROR_CANCELLED;

    return online_end(round->online, round->start.summary.name, ok || overtaken, err);
}

static bool start_predictions(struct round *round, struct error *err)
{
    free(round->predictions);
    round->predictions = memory_new(span_length(round->newest), sizeof *round->predictions, err);
    round->prediction_count = 0;
    return round->predictions != NULL;
}

/* Whether its probabilities are indexed by our labels. */
static bool has_our_labels(const struct round *round, const struct classifier_file *file)
{
    return file->kind == CLASSIFIER_REACH && file->reach.steps == round->start.summary.steps;
}

/* Returns whether it has a label for programs that reach nothing. */
static bool find_negative_label(const struct classifier *classifier, size_t *index)
{
    for (*index = 0; *index < classifier->label_count; ++*index) {
        size_t depth;

        if (classifier->file->kind == CLASSIFIER_REACH ||
            (reach_label_parse(classifier->labels[*index].name, &depth) && depth == 0))
            return true;
    }
    return false;
}

static bool predict_from_set(struct round *round, const struct reach_set *set,
                             const struct reach_model *model, struct error *err)
{
    struct span newest = round->newest;
    double *logits = memory_new(span_length(newest), model->steps * sizeof *logits, err);
    bool ok =
        logits && start_predictions(round, err) && reach_set_score(set, model, newest, logits, err);

    for (size_t i = newest.start; ok && i < newest.end; i++) {
        struct listed_example example = round->listing->examples[i];
        double probabilities[REACH_MOST_STEPS + 1];
        struct reach_prediction own =
            reach_predict(model, probabilities, logits + (i - newest.start) * model->steps);

        if (holdout_judges(&round->rule, example))
            round->predictions[round->prediction_count++] = (struct prediction){
                own.chance, probabilities[min_size(example.label, model->steps)], example.label > 0,
                own.label > 0, own.skip};
    }
    free(logits);
    return ok;
}

/* Asks the classifier that serves about one program. `*out` is NULL if it cannot read that. */
static bool ask(const struct round *round, enum query_kind kind, struct text program,
                struct query **out, struct error *err)
{
    struct query_options options = {.classifier = round->serving};
    struct query *query = query_new(round->online->service, kind, &options, err);

    *out = NULL;
    if (query && query_add(query, program, err) && query_plan(query, err) &&
        pacer_run_query(&round->context->pacer, query, err)) {
        *out = query;
        return true;
    }
    query_free(query);
    return err->kind == ERROR_INVALID || err->kind == ERROR_TOO_LARGE;
}

static struct prediction prediction_of(const struct round *round, const struct query_result *result,
                                       size_t negative, size_t label)
{
    double chance = 1 - result->probabilities[negative];
    double likelihood = label > 0 ? chance : result->probabilities[negative];

    if (has_our_labels(round, round->serving->file))
        likelihood = result->probabilities[label];
    return (struct prediction){chance, likelihood, label > 0, result->label != negative,
                               result->skip};
}

/* For a classifier of any kind. One whose labels say nothing of reach gives no predictions. */
static bool predict_by_queries(struct round *round, struct error *err)
{
    struct stored_example stored = {0};
    size_t negative;
    bool comparable = find_negative_label(round->serving, &negative);
    bool ok = start_predictions(round, err);

    for (size_t i = round->newest.start; ok && comparable && i < round->newest.end; i++) {
        struct listed_example example = round->listing->examples[i];
        struct query *query = NULL;

        ok = online_fetch(round->online, example.id, &stored, err);
        if (ok && stored.example.program.data && holdout_judges(&round->rule, example))
            ok = ask(round, QUERY_CLASSIFY, stored.example.program, &query, err);
        if (query)
            round->predictions[round->prediction_count++] =
                prediction_of(round, query->results, negative,
                              min_size(example.label, round->start.summary.steps));
        query_free(query);
    }
    buffer_release(&stored.bytes);
    return ok;
}

/* One of kind pooled takes a pass over the whole of each program, and shares it with nothing. */
static void spare_slow_predecessor(struct round *round)
{
    if (round->serving && round->serving->file->kind == CLASSIFIER_POOLED)
        holdout_thin(&round->rule, round->listing, round->newest.start);
}

static bool judge(struct round *round, struct verdict *verdict, const struct reach_set *set,
                  const struct reach_model *candidate, struct error *err)
{
    spare_slow_predecessor(round);
    if (!predict_from_set(round, set, candidate, err))
        return false;
    verdict->candidate = gate_measure(round->predictions, round->prediction_count);
    verdict->beats_guessing = gate_beats_guessing(round->predictions, round->prediction_count);
    if (!round->serving)
        return true;

    const struct classifier_file *old = round->serving->file;
    bool set_will_do =
        has_our_labels(round, old) && (old->reach.width == 0 || round->context->vectors);
    if (set_will_do ? !predict_from_set(round, set, &old->reach, err)
                    : !predict_by_queries(round, err))
        return false;
    verdict->predecessor = gate_measure(round->predictions, round->prediction_count);
    verdict->same_labels = has_our_labels(round, old) || candidate->steps == 1;
    return true;
}

static bool yield_to_serving(void *pacer, size_t done, size_t total, struct error *err)
{
    (void)done, (void)total;
    return pacer_yield(pacer, err);
}

static bool fit(const struct round *round, struct reach_model *model, struct buffer *file,
                const struct reach_set *set, struct error *err)
{
    const char *labels[REACH_MOST_STEPS + 1];
    char names[REACH_MOST_STEPS + 1][REACH_LABEL_SIZE];
    struct reach_args args = {
        .count = round->newest.start,
        .steps = round->start.summary.steps,
        .targets = round->targets[0] ? round->targets : NULL,
        .head = &round->context->head,
        .recall = round->online->settings->recall,
        .no_encoder = !round->context->vectors,
        .progress = {yield_to_serving, &round->context->pacer},
    };

    for (size_t label = 0; label <= args.steps; label++)
        labels[label] = reach_label_name(names[label], label, args.steps);
    return reach_fit(model, set, &args, err) &&
           classifier_serialize_reach(file, model, labels, round->online->service->model, err);
}

static int64_t newest_learnt(const struct round *round)
{
    int64_t newest = 0;

    for (size_t i = 0; i < round->newest.start; i++) {
        if (round->listing->examples[i].id > newest)
            newest = round->listing->examples[i].id;
    }
    return newest;
}

/* A round that has nothing for the history. */
static bool commit_reason(const struct round *round, const char *reason, struct error *err)
{
    return end_commit(round,
                      begin_commit(round, err) &&
                          store_end_round(round->online->db, &round->start, reason, err),
                      err);
}

/* A predecessor that was uploaded before any example came gets its first metrics here. */
static bool commit_entry(const struct round *round, const struct online_entry *entry,
                         const struct buffer *file, struct error *err)
{
    const struct record *start = &round->start;
    sqlite3 *db = round->online->db;
    bool promoted = entry->event == ONLINE_PROMOTED;
    int64_t id;
    bool ok =
        begin_commit(round, err) && store_score(db, start->entry, &entry->predecessor, NULL, err) &&
        store_end_round(db, start, promoted ? NULL : "the last candidate was rejected", err) &&
        (promoted ? versions_promote(round->online, start, entry, file, newest_learnt(round), err)
                  : store_log(db, start->id, entry, &id, err));

    if (ok)
        log_info("%s version %s of %s after %.1f s: %s", online_event_names[entry->event],
                 entry->version, start->summary.name, entry->seconds, entry->reason);
    return end_commit(round, ok, err);
}

static bool learn_and_judge(struct round *round, const struct reach_set *set, double started,
                            struct error *err)
{
    struct reach_model candidate = {0};
    struct verdict verdict = {0};
    struct buffer file = {0};
    bool ok =
        fit(round, &candidate, &file, set, err) && judge(round, &verdict, set, &candidate, err);

    if (ok) {
        struct online_entry entry = {.at = clock_unix_seconds(),
                                     .seconds = clock_seconds() - started,
                                     .metrics = verdict.candidate,
                                     .predecessor = verdict.predecessor};
        struct digest digest = digest_of(file.data, file.size);
        char hex[DIGEST_HEX_SIZE];

        digest_to_hex(hex, &digest);
        memcpy(entry.version, hex, CLASSIFIER_VERSION_SIZE - 1);
        entry.event = gate_decide(&verdict, entry.reason) ? ONLINE_PROMOTED : ONLINE_REJECTED;
        ok = strcmp(entry.version, round->start.summary.version) == 0
                 ? commit_reason(round, "the last round learnt nothing new", err)
                 : commit_entry(round, &entry, &file, err);
    }
    buffer_release(&file);
    reach_model_release(&candidate);
    return ok;
}

static bool find_newest(struct round *round, struct error *why_not)
{
    round->newest.end = round->listing->count;
    return holdout_find(&round->newest.start, round->listing, &round->rule, why_not);
}

static bool run(struct round *round, struct error *err)
{
    const struct record *start = &round->start;
    double started = clock_seconds();
    struct window *window = window_update(round->context, start, err);
    struct error why_not;

    if (!window)
        return false;
    round->listing = &window->listing;
    round->rule = (struct holdout_rule){
        start->seen_through, start->arrived.positives - start->last_round.positives,
        .skip_raised = round->serving != NULL, .chosen = start->chosen};
    if (holdout_is_lopsided(round->listing, &round->rule)) {
        round->rule.seen_through = 0;
        if (!window_spread(window, err))
            return false;
    }
    if (find_newest(round, &why_not) && !window_load(round->context, window, err))
        return false;
    return find_newest(round, &why_not) ? learn_and_judge(round, window->set, started, err)
                                        : commit_reason(round, why_not.message, err);
}

bool round_run(struct round_context *context, const char *name, struct error *err)
{
    struct round round;
    bool ok = round_begin(&round, context, name, err) && (!round.start.id || run(&round, err));

    round_release(&round);
    return ok;
}

/* On the newest examples, as a first round would hold them out. Leaves `entry` empty without. */
static bool score_upload(struct round *round, struct online_entry *entry, struct error *err)
{
    struct store_filter filter = {.most = round->online->settings->round_examples};
    struct listing listing = {0};
    struct error too_few;
    bool ok = online_list(round->online, round->start.id, filter, &listing, err);

    round->listing = &listing;
    round->rule = (struct holdout_rule){.new_positives = round->start.summary.positives};
    if (ok && !find_newest(round, &too_few))
        round->newest.start = 0;
    spare_slow_predecessor(round);
    if (ok && listing.count > 0 && (ok = predict_by_queries(round, err)))
        entry->metrics = gate_measure(round->predictions, round->prediction_count);
    if (entry->metrics.positives >= GATE_FEWEST_POSITIVES &&
        entry->metrics.positives < entry->metrics.programs) {
        struct verdict verdict = {entry->metrics, .beats_guessing = gate_beats_guessing(
                                                      round->predictions, round->prediction_count)};

        if (!gate_decide(&verdict, entry->reason))
            log_warning("version %s of %s may be useless: %s", round->start.summary.version,
                        round->start.summary.name, entry->reason);
    } else {
        entry->metrics = (struct online_metrics){0};
    }
    round->listing = NULL;
    free(listing.examples);
    return ok;
}

struct explanation {
    const struct round *round;
    struct ranking ranking;
};

static bool explain(const struct online_example *example, void *data, struct error *err)
{
    struct explanation *explanation = data;
    struct query *query;
    bool ok = ask(explanation->round, QUERY_ATTRIBUTE, example->program, &query, err) &&
              (!query || ranking_add(&explanation->ranking, query, err));

    query_free(query);
    return ok;
}

/* From the deepest positives that there are. Kind pooled has no steps: it would take too long. */
static bool find_top_calls(const struct round *round, struct online_call calls[ONLINE_MOST_CALLS],
                           size_t *count, struct error *err)
{
    struct explanation explanation = {round, .ranking = {0}};
    const struct ranking *ranking = &explanation.ranking;
    bool ok = true;

    for (size_t label = round->serving->file->reach.steps; ok && label > 0 && ranking->count == 0;
         label--)
        ok = online_visit_examples(round->online, round->start.summary.name, label,
                                   EXPLAINED_POSITIVES, explain, &explanation, err);
    ranking_finish(&explanation.ranking);
    *count = min_size(ranking->count, ONLINE_MOST_CALLS);
    for (size_t i = 0; i < *count; i++) {
        snprintf(calls[i].name, sizeof calls[i].name, "%s", ranking->rows[i]->name);
        calls[i].weight = ranking->rows[i]->weight;
    }
    ranking_release(&explanation.ranking);
    return ok || err->kind == ERROR_NOT_FOUND;
}

static bool review(struct round *round, struct error *err)
{
    const struct record *start = &round->start;
    sqlite3 *db = round->online->db;
    struct online_call calls[ONLINE_MOST_CALLS];
    struct online_entry score = {0};
    size_t call_count;

    if ((start->summary.metrics.programs == 0 && !score_upload(round, &score, err)) ||
        !find_top_calls(round, calls, &call_count, err))
        return false;
    return end_commit(round,
                      begin_commit(round, err) &&
                          store_score(db, start->entry, &score.metrics,
                                      *score.reason ? score.reason : NULL, err) &&
                          store_end_review(db, start->id, calls, call_count, err),
                      err);
}

bool round_review(struct round_context *context, const char *name, struct error *err)
{
    struct round round;
    bool ok = round_begin(&round, context, name, err) && (!round.serving || review(&round, err));

    round_release(&round);
    return ok;
}
