/* One thread serves all classifiers. Of those that have work, the one that waited longest goes. */
#include "turn.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* Requests get the core first, yet rounds still make progress on a busy host. */
enum { NICENESS = 10 };

enum { NEGATIVES_PER_REVIEW = 32 };

static const double longest_backoff = 60;

const char *const online_state_names[] = {"waiting", "training", "idle", NULL};

struct rounds {
    struct round_context context;
    pthread_t thread;
    size_t turns;
    online_listener *listener;
    void *data;
};

static bool has_enough(const struct online_summary *summary)
{
    return summary->positives >= 2 * (size_t)GATE_FEWEST_POSITIVES &&
           summary->examples - summary->positives >= 2 * (size_t)GATE_FEWEST_NEGATIVES;
}

static size_t positives_missing(const struct online *online, const struct record *record)
{
    double positives =
        (double)min_size(record->summary.positives, online->settings->round_examples);
    double growth = record->summary.skip_suspended ? 0 : online->settings->round_growth;
    size_t wanted = max_size((size_t)(growth * positives), 1);
    size_t fresh = record->arrived.positives - record->last_round.positives;

    return record->last_round.examples > 0 ? wanted - min_size(fresh, wanted) : 0;
}

static bool round_is_due(const struct online *online, const struct record *record)
{
    size_t fresh = record->arrived.examples - record->last_round.examples;
    size_t in_use = min_size(record->summary.examples, online->settings->round_examples);

    /* Negatives teach less, so it takes many of them to start a round alone. */
    return has_enough(&record->summary) &&
           (positives_missing(online, record) == 0 || GATE_STALE_ONE_IN * fresh >= in_use);
}

/* Without a positive there is nothing to score or to explain. */
static bool review_is_due(const struct record *record)
{
    return record->entry && record->summary.positives > 0 &&
           (!record->explained || record->arrived.positives > record->last_review.positives ||
            record->arrived.examples >= record->last_review.examples + NEGATIVES_PER_REVIEW);
}

static bool has_work(const struct online *online, const struct learning *learning)
{
    return review_is_due(&learning->record) || round_is_due(online, &learning->record);
}

struct online_summary rounds_summarize(const struct online *online, const struct learning *learning)
{
    const struct record *record = &learning->record;
    struct online_summary summary = record->summary;
    const char *last = record->summary.reason;
    char *reason = summary.reason;
    size_t size = sizeof summary.reason;

    summary.state = *summary.version ? ONLINE_IDLE : ONLINE_WAITING;
    summary.failing = learning->failure.kind != ERROR_NONE;
    if (summary.failing) {
        snprintf(reason, size, "the last round failed: %.220s", learning->failure.message);
    } else if (learning->running || has_work(online, learning)) {
        summary.state = ONLINE_TRAINING;
        snprintf(reason, size, "%s", learning->running ? "a round is under way" : "a round is due");
    } else if (!has_enough(&summary)) {
        snprintf(reason, size,
                 "it has %zu positives and %zu negatives, and a round takes %d and %d",
                 summary.positives, summary.examples - summary.positives, 2 * GATE_FEWEST_POSITIVES,
                 2 * GATE_FEWEST_NEGATIVES);
    } else {
        size_t missing = positives_missing(online, record);

        snprintf(reason, size, "%sthe next round takes %zu more positive%s%s%.140s",
                 summary.skip_suspended ? "it fails on the newest examples, and skips nothing; "
                                        : "",
                 missing, missing == 1 ? "" : "s", *last ? "; " : "", last);
    }
    return summary;
}

/* `*any_failed` says whether some classifier is waiting to try again. */
static struct learning *next_in_turn(const struct online *online, bool *any_failed)
{
    struct learning *next = NULL;
    double now = clock_seconds();

    *any_failed = false;
    list_for_each (node, &online->classifiers) {
        struct learning *learning = CONTAINER_OF(node, struct learning, link);

        if (!has_work(online, learning))
            learning->failure.kind = ERROR_NONE;
        else if (now < learning->retry_at)
            *any_failed = true;
        else if (!next || learning->turn < next->turn)
            next = learning;
    }
    return next;
}

static void end_turn(struct learning *learning, const struct error *failure)
{
    learning->running = false;
    learning->failure = failure ? *failure : (struct error){0};
    learning->backoff = failure ? fmin(fmax(2 * learning->backoff, 1), longest_backoff) : 0;
    learning->retry_at = clock_seconds() + learning->backoff;
}

/* Called with the list's lock, which it drops while it works. */
static void take_turn(struct rounds *rounds, struct learning *learning)
{
    struct online *online = rounds->context.online;
    struct record record = learning->record;
    const char *name = record.summary.name;
    struct error err;

    learning->running = true;
    learning->turn = ++rounds->turns;

    bool learns = round_is_due(online, &record), reviews = review_is_due(&record);
    pthread_mutex_unlock(&online->lock);

    bool ok = !reviews || turn_take(&rounds->context, name, review_run, &err);
    if (ok && reviews && !record.explained && rounds->listener)
        rounds->listener(name, rounds->data);
    ok = ok && (!learns || turn_take(&rounds->context, name, round_run, &err));
    if (!ok && err.kind != ERROR_CANCELLED)
        log_error("a round of the classifier %s failed: %s", name, err.message);

    pthread_mutex_lock(&online->lock);
    learning = online_find(online, name);
    if (learning)
        end_turn(learning, ok ? NULL : &err);
}

/* With the list's lock: a window whose classifier has been deleted. */
static struct window *find_orphan(struct round_context *context)
{
    list_for_each (node, &context->windows) {
        struct window *window = CONTAINER_OF(node, struct window, link);
        const struct learning *learning = online_find(context->online, window->name);

        if (!learning || learning->record.id != window->classifier)
            return window;
    }
    return NULL;
}

static void *rounds_main(void *argument)
{
    struct rounds *rounds = argument;
    struct online *online = rounds->context.online;

    setpriority(PRIO_PROCESS, (id_t)gettid(), getpriority(PRIO_PROCESS, 0) + NICENESS);
    pthread_mutex_lock(&online->lock);
    while (!rounds->context.pacer.stopping) {
        bool any_failed;
        struct learning *next = next_in_turn(online, &any_failed);
        struct window *orphan = find_orphan(&rounds->context);

        if (orphan) {
            pthread_mutex_unlock(&online->lock);
            window_free(orphan);
            pthread_mutex_lock(&online->lock);
        } else if (next) {
            take_turn(rounds, next);
        } else if (any_failed) {
            pthread_cond_timedwait(&online->changed, &online->lock,
                                   &(struct timespec){.tv_sec = (time_t)clock_unix_seconds() + 1});
        } else {
            pthread_cond_wait(&online->changed, &online->lock);
        }
    }
    pthread_mutex_unlock(&online->lock);
    return NULL;
}

static void rounds_free(struct rounds *rounds)
{
    struct round_context *context = &rounds->context;

    list_for_each (node, &context->windows)
        window_free(CONTAINER_OF(node, struct window, link));
    vector_store_close(context->vectors);
    coverage_head_release(&context->head);
    pacer_release(&context->pacer);
    free(rounds);
}

static bool context_init(struct round_context *context, struct online *online, struct error *err)
{
    context->online = online;
    pacer_init(&context->pacer, online->service);
    list_init(&context->windows);
    if (online->settings->no_encoder)
        return true;
    context->vectors = vector_store_open(online->settings->folder, online_quarter(online), err);
    return context->vectors && coverage_head_load(&context->head, online->service->model, err);
}

bool online_start(struct online *online, online_listener *listener, void *data, struct error *err)
{
    struct rounds *rounds = memory_new(1, sizeof *rounds, err);

    if (!rounds)
        return false;
    rounds->listener = listener;
    rounds->data = data;
    if (context_init(&rounds->context, online, err)) {
        errno = pthread_create(&rounds->thread, NULL, rounds_main, rounds);
        if (errno == 0) {
            online->rounds = rounds;
            return true;
        }
        error_from_errno(err, "cannot start the thread for rounds");
    }
    rounds_free(rounds);
    return false;
}

void online_stop(struct online *online)
{
    struct rounds *rounds = online ? online->rounds : NULL;

    if (!rounds)
        return;
    pacer_stop(&rounds->context.pacer);
    pthread_mutex_lock(&online->lock);
    pthread_cond_signal(&online->changed);
    pthread_mutex_unlock(&online->lock);
    pthread_join(rounds->thread, NULL);
    rounds_free(rounds);
    online->rounds = NULL;
}
