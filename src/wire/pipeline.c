#include "syzencoder/wire/pipeline.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"
#include "syzencoder/wire/result.h"

#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

/* Several batches for each core, so that none idles while the oldest program is waited for. */
enum { TOKENS_PER_THREAD = 4096 };

/* Programs go to the engine together. One by one, idle workers would make a tiny batch of each. */
enum { BURST_TOKENS = 8192 };

/* A program's weight is the memory that it holds, in tokens: its text counts too. */
enum { BYTES_PER_TOKEN = 64, LEAST_WEIGHT = 16 };

/* In nanoseconds. A moment is the longest that Ctrl-C or a result that is ready has to wait. */
enum { SECOND = 1000000000, MOMENT = SECOND / 10 };

/* One program between reading and its result. */
struct pending {
    struct pending *next;
    struct entry *entry;
    struct query *query;
    bool submitted; /* and not yet seen to be done */
    sem_t done;
    size_t weight;
    char place[];
};

struct pipeline {
    struct session *session;
    const struct pipeline_consumer *consumer;
    struct walk_filter filter;
    struct pending *oldest, *newest; /* of those in flight */
    struct pending *held;            /* this one and all newer ones await the next burst */
    size_t held_weight;
    size_t weight, truncated;
    bool reference_truncated;
    struct error failure; /* from while the reader waited */
    double held_at, written_at;
};

void pipeline_write_line(struct buffer *line, const struct pipeline_result *result, bool summary)
{
    buffer_puts(line, "{");
    origin_write(line, "id", "", &result->entry->origin);
    buffer_puts(line, ",");
    (summary ? wire_write_input_summary : wire_write_result)(line, result->query,
                                                             result->query->results);
    buffer_puts(line, "}\n");
}

/* `place` is NULL if the message has it. Returns true, as the run goes on. */
static bool report_failure(struct pipeline *pipeline, const char *place, const char *source,
                           const struct error *failure)
{
    struct session *session = pipeline->session;
    const struct update *update = pipeline->consumer->update;

    session_report(session, place, failure);
    /* A file that had programs, and is now one bad one, may be a database that did not arrive. */
    session->unread += !place || (update && strcmp(place, source) == 0 &&
                                  saved_set_has_source(&update->store->saved, source));
    return true;
}

static void pending_free(struct pending *pending)
{
    query_free(pending->query);
    sem_destroy(&pending->done);
    entry_free(pending->entry);
    free(pending);
}

static void on_query_done(void *data)
{
    sem_post(&((struct pending *)data)->done);
}

static bool pending_is_done(struct pending *pending)
{
    if (pending->submitted && sem_trywait(&pending->done) == 0)
        pending->submitted = false;
    return !pending->submitted;
}

static void pending_wait_a_moment(struct pending *pending)
{
    struct timespec until;

    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + MOMENT) / SECOND;
    until.tv_nsec = (until.tv_nsec + MOMENT) % SECOND;
    if (sem_timedwait(&pending->done, &until) == 0)
        pending->submitted = false;
}

/* Shows the progress, writes the results that have waited, and fails after Ctrl-C. */
static bool tick(struct pipeline *pipeline, struct error *err)
{
    struct store *store = pipeline->consumer->store;
    double now = clock_seconds();

    session_notify(pipeline->session, SESSION_WORKS);
    if (store && (now - pipeline->written_at) * SECOND >= MOMENT) {
        pipeline->written_at = now;
        if (!store_write(store, err))
            return false;
    }
    if (!*pipeline->session->interrupted)
        return true;
    if (store && store_has(store, STORE_JOURNAL))
        return error_set(err, ERROR_CANCELLED,
                         "stopped with %zu results saved; the same command, without "
                         "--overwrite, goes on from there",
                         store->count);
    return error_set(err, ERROR_CANCELLED, "stopped");
}

/* Waits for the oldest program, and gives its result to the consumer. */
static bool deliver_oldest(struct pipeline *pipeline, struct error *err)
{
    struct session *session = pipeline->session;
    struct pending *pending = pipeline->oldest;
    struct query *query = pending->query;
    struct pipeline_result result = {pending->entry, query};
    bool ok;

    for (; !pending_is_done(pending); pending_wait_a_moment(pending)) {
        if (!tick(pipeline, err))
            return false;
    }
    if (query_finish(query, err)) {
        result.entry->token_count = query->results->input.tokens.count;
        result.entry->truncated = query_truncated(query, 0);
        pipeline->truncated += result.entry->truncated;
        pipeline->reference_truncated |= query->reference.input.tokens.truncated;
        session_notify(session, SESSION_DELIVERS);
        ok = pipeline->consumer->take(pipeline->consumer->data, &result, err);
        session->done++;
    } else {
        ok = report_failure(pipeline, pending->place, result.entry->origin.source, err);
    }
    pending->entry = result.entry;
    pipeline->oldest = pending->next;
    pipeline->weight -= pending->weight;
    pending_free(pending);
    return ok;
}

/* Submits the programs that are held, and then delivers those that are done or too many. */
static bool deliver_down_to(struct pipeline *pipeline, size_t most_weight, struct error *err)
{
    for (struct pending *next; (next = pipeline->held); pipeline->held = next->next) {
        while (!service_submit(next->query, on_query_done, next, err)) {
            if (err->kind != ERROR_BUSY || pipeline->oldest == next ||
                !deliver_oldest(pipeline, err))
                return false;
        }
        next->submitted = true;
    }
    pipeline->held_weight = 0;
    while (pipeline->oldest &&
           (pipeline->weight > most_weight || pending_is_done(pipeline->oldest))) {
        if (!deliver_oldest(pipeline, err))
            return false;
    }
    return true;
}

/* Takes `pending`. */
static bool submit(struct pipeline *pipeline, struct pending *pending, struct error *err)
{
    const struct device *device = pending->query->service->device;

    *(pipeline->oldest ? &pipeline->newest->next : &pipeline->oldest) = pending;
    pipeline->newest = pending;
    pipeline->weight += pending->weight;
    pipeline->held_weight += pending->weight;
    if (!pipeline->held) {
        pipeline->held = pending;
        pipeline->held_at = clock_seconds();
    }

    /* Without a job, a query is done at once. */
    if (pending->query->job && pipeline->held_weight < BURST_TOKENS &&
        (clock_seconds() - pipeline->held_at) * SECOND < MOMENT)
        return true;
    return deliver_down_to(
        pipeline, device ? BURST_TOKENS + device->settings.cpu.threads * TOKENS_PER_THREAD : 0,
        err);
}

/* Takes the entry. */
static bool compute(struct pipeline *pipeline, struct entry *entry, const struct reader_item *item,
                    struct error *err)
{
    struct session *session = pipeline->session;
    size_t place_size = strlen(item->place) + 1;
    struct pending *pending = memory_new(1, sizeof *pending + place_size, err);

    if (!pending) {
        entry_free(entry);
        return false;
    }
    sem_init(&pending->done, 0, 0);
    memcpy(pending->place, item->place, place_size);
    pending->entry = entry;
    entry->marked =
        pipeline->consumer->mark && pipeline->consumer->mark(pipeline->consumer->data, item);
    pending->query = query_new(session->service, session->kind, &session->options, err);
    if (!pending->query || !query_add(pending->query, (struct text){item->text, item->size}, err) ||
        !entry_fill(entry, item, pipeline->consumer->wants, err) ||
        !query_plan(pending->query, err)) {
        pending_free(pending);
        return err->kind != ERROR_MEMORY &&
               report_failure(pipeline, item->place, item->source, err);
    }
    pending->weight = LEAST_WEIGHT + pending->query->tokens + item->size / BYTES_PER_TOKEN;
    return submit(pipeline, pending, err);
}

/* Says what the consumer's store has of the program. */
static bool look_up(const struct pipeline_consumer *consumer, struct entry *entry,
                    const struct reader_item *item, enum saved_match *match, struct error *err)
{
    bool saved = false;

    if (!consumer->store || !store_has(consumer->store, STORE_JOURNAL))
        return true;
    if (!consumer->update)
        return entry_fill(entry, item, (struct entry_wants){.digests = true}, err) &&
               saved_set_claim(&consumer->store->saved, &entry->key, item->source, match, err);

    bool ok = entry_fill(entry, item, consumer->wants, err) &&
              update_add(consumer->update, entry, &saved, err);
    *match = saved ? SAVED_SAME : SAVED_NOT;
    return ok;
}

static bool take_program(struct pipeline *pipeline, const struct reader_item *item,
                         struct error *err)
{
    const struct pipeline_consumer *consumer = pipeline->consumer;
    struct session *session = pipeline->session;
    struct origin origin = origin_of_item(item);
    struct entry *entry = entry_new(&origin, err);
    enum saved_match match = SAVED_NOT;
    bool ok = entry && (session->service || consumer->start(consumer->data, err)) &&
              look_up(consumer, entry, item, &match, err);

    if (ok && match == SAVED_NOT)
        return compute(pipeline, entry, item, err);
    entry_free(entry);
    session->skipped += match == SAVED_SAME;
    if (match != SAVED_CHANGED)
        return ok;
    error_set(err, ERROR_INVALID, "it has changed since its result was saved; %s",
              session->kind == QUERY_EMBED ? "--update computes it again"
                                           : "--overwrite starts again");
    return report_failure(pipeline, item->place, item->source, err);
}

/* `err` comes with the reader's fault. */
static bool take_fault(struct pipeline *pipeline, const struct reader_item *item, struct error *err)
{
    const struct pipeline_consumer *consumer = pipeline->consumer;
    struct error fault = *err;
    bool used = false;

    if (item->size > 0 && consumer->take_line &&
        !(deliver_down_to(pipeline, 0, err) &&
          consumer->take_line(consumer->data, item, &used, err)))
        return false;
    pipeline->session->skipped += used;
    return used || report_failure(pipeline, NULL, NULL, &fault);
}

/* Whoever feeds the pipe may be waiting for the results so far. */
static bool on_lull(void *context, struct error *err)
{
    struct pipeline *pipeline = context;
    struct store *store = pipeline->consumer->store;

    if (deliver_down_to(pipeline, 0, err) && (!store || store_write(store, err)))
        return true;
    pipeline->failure = *err;
    return false;
}

static bool read_programs(struct pipeline *pipeline, struct reader *reader, struct error *err)
{
    struct reader_lull lull = {on_lull, pipeline};

    reader_follow(reader, &lull);
    for (;;) {
        struct reader_item item;
        enum reader_status status = reader_next(reader, &item, err);

        if (pipeline->failure.kind != ERROR_NONE) {
            *err = pipeline->failure;
            return false;
        }
        if (reader_announced(reader) > 0)
            pipeline->session->total = reader_announced(reader);
        /* Ctrl-C ends the writer of a pipe too, so what was just read may be cut short. */
        if (!tick(pipeline, err))
            return false;
        if (status == READER_END)
            return deliver_down_to(pipeline, 0, err);
        if (!(status == READER_FAULT ? take_fault : take_program)(pipeline, &item, err))
            return false;
    }
}

static void cancel_in_flight(struct pipeline *pipeline)
{
    for (struct pending *pending = pipeline->oldest; pending; pending = pending->next) {
        if (pending->submitted)
            service_cancel(pending->query);
    }
    for (struct pending *pending; (pending = pipeline->oldest);) {
        pipeline->oldest = pending->next;
        while (!pending_is_done(pending))
            pending_wait_a_moment(pending);
        pending_free(pending);
    }
}

static struct reader *open_reader(const struct pipeline *pipeline, struct operands inputs,
                                  struct error *err)
{
    const struct store *store = pipeline->consumer->store;
    struct reader *reader = reader_new(inputs.values, inputs.count, &pipeline->filter, err);

    for (size_t i = 0; reader && store && i < STORE_PARTS; i++) {
        if (store->parts[i].file && !reader_ignore(reader, fileno(store->parts[i].file), err)) {
            reader_free(reader);
            return NULL;
        }
    }
    return reader;
}

/* Reads the inputs once more, unless one is a pipe or a manager.  Returns 0 if the count cannot be
 * known. */
static size_t count_programs(const struct pipeline *pipeline, struct operands inputs)
{
    struct stat status;

    for (size_t i = 0; i < inputs.count; i++) {
        if (strcmp(inputs.values[i], "-") == 0 || manager_is_address(inputs.values[i]) ||
            (stat(inputs.values[i], &status) == 0 && !S_ISREG(status.st_mode) &&
             !S_ISDIR(status.st_mode)))
            return 0;
    }

    struct error ignored;
    struct reader *reader = open_reader(pipeline, inputs, &ignored);
    struct reader_item item;
    size_t count = 0;
    /* The real reading will give each warning. */
    enum log_level level = log_set_level(LOG_LEVEL_ERROR);

    while (reader && !*pipeline->session->interrupted &&
           reader_next(reader, &item, &ignored) != READER_END)
        count++;
    log_set_level(level);
    reader_free(reader);
    return count;
}

static struct walk_filter filter_of(const struct session *session,
                                    const struct pipeline_consumer *consumer)
{
    struct walk_filter filter = session->filter ? *session->filter : (struct walk_filter){0};

    filter.manager.stop = session->interrupted;
    if (filter.manager.coverage == MANAGER_COVERAGE_NONE && consumer->wants.points)
        filter.manager.coverage = MANAGER_COVERAGE_WANTED;
    return filter;
}

bool pipeline_run(struct session *session, struct operands inputs,
                  const struct pipeline_consumer *consumer, struct error *err)
{
    struct pipeline pipeline = {session, consumer, .filter = filter_of(session, consumer)};
    struct reader *reader = open_reader(&pipeline, inputs, err);

    session->done = session->skipped = 0;
    session->total = session->watch ? count_programs(&pipeline, inputs) : 0;
    session_notify(session, SESSION_STARTS);

    bool ok = reader && read_programs(&pipeline, reader, err);
    session_notify(session, SESSION_ENDS);
    if (ok && session->done + session->skipped == 0)
        log_warning("the input holds no program");
    if (consumer->warns_of_cuts && pipeline.truncated > 0)
        log_warning("%zu of %zu programs were truncated: the model read only their start",
                    pipeline.truncated, session->done);
    if (consumer->warns_of_cuts && pipeline.reference_truncated)
        log_warning("the reference was truncated: the model read only its start");
    cancel_in_flight(&pipeline);
    reader_free(reader);
    return ok;
}
