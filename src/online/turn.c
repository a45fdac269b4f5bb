/* A turn works on a snapshot, with no lock held, and commits only if nothing changed meanwhile. */
#include "turn.h"

#include "syzencoder/base/log.h"

#include <stdlib.h>

bool turn_take(struct round_context *context, const char *name, turn_work *work, struct error *err)
{
    struct online *online = context->online;
    struct turn turn = {context, .online = online};
    struct buffer targets = {0};

    pthread_mutex_lock(&online->db_lock);

    bool ok = versions_begin(online, &turn.start, name, err) &&
              learndb_read_targets(online->db, turn.start.id, &targets, err);
    turn.serving = classifiers_peek(online->service->classifiers, name);
    ok = online_end(online, name, ok, err);
    pthread_mutex_unlock(&online->db_lock);

    online_split_targets(turn.targets, targets.data);
    if (ok && turn.start.id) {
        turn.window = window_update(context, &turn.start, err);
        ok = turn.window && work(&turn, err);
    }
    classifier_drop(turn.serving);
    buffer_release(&targets);
    free(turn.tests);
    free(turn.outcomes);
    return ok;
}

bool turn_begin_commit(const struct turn *turn, struct error *err)
{
    struct record now;

    pthread_mutex_lock(&turn->online->db_lock);
    return versions_begin(turn->online, &now, turn->start.summary.name, err) &&
           ((now.id == turn->start.id && now.entry == turn->start.entry &&
             now.seen_through == turn->start.seen_through) ||
            error_set(err, ERROR_CANCELLED, "the classifier was changed meanwhile"));
}

bool turn_end_commit(const struct turn *turn, bool ok, struct error *err)
{
    bool overtaken = !ok && err->kind == ERROR_CANCELLED;

    ok = online_end(turn->online, turn->start.summary.name, ok, err);
    pthread_mutex_unlock(&turn->online->db_lock);
    return ok || overtaken;
}

void turn_set_suspension(const struct turn *turn, const char *version,
                         const struct gate_review *review)
{
    const char *name = turn->start.summary.name;
    bool was = turn->serving && turn->serving->skip_suspended;
    bool suspended = review->fault || (was && review->score.metrics.programs == 0);

    if (suspended && !was)
        log_warning("version %s of %s skips nothing for now: %s", version, name, review->fault);
    else if (was && !suspended)
        log_info("version %s of %s skips again", version, name);
    classifiers_suspend_skip(turn->online->service->classifiers, name, version, suspended);
}
