#include "pipeline.h"

#include "meter.h"
#include "syzencoder/base/list.h"
#include "syzencoder/base/log.h"

#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

/* Several batches for each core, so that none idles while the oldest program is waited for. */
enum { TOKENS_PER_THREAD = 4096 };

/* A program's weight is the memory that it holds, in tokens: its text counts too. */
enum { BYTES_PER_TOKEN = 64, LEAST_WEIGHT = 16 };

/* One program between reading and its result. */
struct pending {
    struct list link;
    json_t *origin;
    struct buffer text;
    char *place;
    struct journal_key key;
    struct query *query;
    bool submitted; /* and not yet seen to be done */
    sem_t done;
    size_t weight;
};

struct pipeline {
    struct session *session;
    const struct pipeline_consumer *consumer;
    struct list in_flight; /* the oldest first */
    size_t weight, most_weight;
    size_t delivered, truncated;
    bool reference_truncated;
    struct meter meter;
};

static json_t *lossy(const char *text)
{
    return json_lossy_string(text, strlen(text));
}

json_t *pipeline_origin_of(const struct reader_item *item)
{
    json_t *own = json_object_get(item->record, "id");
    json_t *origin =
        json_pack("{so so}", "id", json_is_integer(own) ? json_incref(own) : lossy(item->id),
                  "source", lossy(item->source));

    if (item->title && json_object_set_new(origin, "title", lossy(item->title)) != 0) {
        json_decref(origin);
        return NULL;
    }
    return origin;
}

static struct pending *oldest_pending(const struct pipeline *pipeline)
{
    return CONTAINER_OF(pipeline->in_flight.next, struct pending, link);
}

static void pending_free(struct pending *pending)
{
    if (!pending)
        return;
    list_remove(&pending->link);
    query_free(pending->query);
    sem_destroy(&pending->done);
    json_decref(pending->origin);
    buffer_release(&pending->text);
    free(pending->place);
    free(pending);
}

static bool pending_prepare(struct pending *pending, struct session *session,
                            const struct reader_item *item, struct error *err)
{
    pending->origin = pipeline_origin_of(item);
    pending->place = memory_copy(item->place, strlen(item->place), err);
    pending->query = query_new(session->service, session->kind, &session->options, err);
    if (!pending->origin || pending->text.failed)
        return error_no_memory(err);
    if (!pending->place || !pending->query ||
        !query_add(pending->query, (struct text){item->text, item->size}, err))
        return false;
    pending->weight = LEAST_WEIGHT + pending->query->tokens + item->size / BYTES_PER_TOKEN;
    return true;
}

static void on_query_done(void *data)
{
    struct pending *pending = data;

    sem_post(&pending->done);
}

static bool pending_is_done(struct pending *pending)
{
    if (pending->submitted && sem_trywait(&pending->done) == 0)
        pending->submitted = false;
    return !pending->submitted;
}

static void pending_wait_briefly(struct pending *pending)
{
    enum { SECOND = 1000000000, MOMENT = SECOND / 10 };
    struct timespec until;

    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + MOMENT) / SECOND;
    until.tv_nsec = (until.tv_nsec + MOMENT) % SECOND;
    if (sem_timedwait(&pending->done, &until) == 0)
        pending->submitted = false;
}

static void report_failure(struct pipeline *pipeline, const char *place,
                           const struct error *failure)
{
    meter_erase(&pipeline->meter);
    log_error("%s%s%s", place ? place : "", place ? ": " : "", failure->message);
    pipeline->session->failures++;
    pipeline->meter.skipped++;
}

static bool check_interrupt(struct pipeline *pipeline, struct error *err)
{
    const struct store *store = pipeline->consumer->store;

    meter_draw(&pipeline->meter);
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
    const struct pipeline_consumer *consumer = pipeline->consumer;
    struct pending *pending = oldest_pending(pipeline);
    bool ok = true;

    while (!pending_is_done(pending)) {
        if (!check_interrupt(pipeline, err))
            return false;
        pending_wait_briefly(pending);
    }
    if (query_finish(pending->query, err)) {
        pipeline->delivered++;
        pipeline->truncated += query_truncated(pending->query, 0);
        pipeline->reference_truncated |= pending->query->reference.input.tokens.truncated;
        meter_share_terminal(&pipeline->meter);
        ok = consumer->take(consumer->data,
                            &(struct pipeline_result){pending->origin,
                                                      {pending->text.data, pending->text.size},
                                                      pending->key,
                                                      pending->query},
                            err);
        pipeline->meter.done++;
    } else {
        report_failure(pipeline, pending->place, err);
    }
    pipeline->weight -= pending->weight;
    pending_free(pending);
    return ok;
}

static bool deliver_down_to(struct pipeline *pipeline, size_t most_weight, struct error *err)
{
    while (!list_is_empty(&pipeline->in_flight) &&
           (pipeline->weight > most_weight || pending_is_done(oldest_pending(pipeline)))) {
        if (!deliver_oldest(pipeline, err))
            return false;
    }
    return true;
}

static bool pending_submit(struct pipeline *pipeline, struct pending *pending, struct error *err)
{
    while (!service_submit(pending->query, on_query_done, pending, err)) {
        if (err->kind != ERROR_BUSY || list_is_empty(&pipeline->in_flight) ||
            !deliver_oldest(pipeline, err))
            return false;
    }
    pending->submitted = true;
    list_append(&pipeline->in_flight, &pending->link);
    pipeline->weight += pending->weight;
    return true;
}

static bool pending_start(struct pipeline *pipeline, const struct reader_item *item,
                          struct journal_key key, struct error *err)
{
    struct pending *pending = memory_new(1, sizeof *pending, err);

    if (!pending)
        return false;
    list_init(&pending->link);
    sem_init(&pending->done, 0, 0);
    pending->key = key;
    if (pipeline->consumer->wants_text)
        buffer_append(&pending->text, item->text, item->size);

    bool planned =
        pending_prepare(pending, pipeline->session, item, err) && query_plan(pending->query, err);
    if (planned && pending_submit(pipeline, pending, err))
        return true;
    pending_free(pending);
    if (!planned)
        report_failure(pipeline, item->place, err);
    return !planned;
}

/* Fills in the program's key, and says what the store has of it. */
static bool look_up(const struct pipeline *pipeline, const struct reader_item *item,
                    struct journal_key *key, enum saved_match *match, struct error *err)
{
    const struct pipeline_consumer *consumer = pipeline->consumer;
    json_t *origin = pipeline_origin_of(item);
    bool ok = origin || error_no_memory(err), saved = false;

    *key = journal_key_of(item->id, item->text, item->size);
    if (ok && !consumer->update)
        *match = saved_set_claim(&consumer->store->saved, *key, origin);
    if (ok && *match == SAVED_NOT && pipeline->session->kind == QUERY_EMBED)
        ok = journal_key_add_twins(key, item->text, item->size, err);
    if (ok && consumer->update) {
        ok = update_add(consumer->update, *key, origin, &saved, err);
        *match = saved ? SAVED_SAME : SAVED_NOT;
    }
    json_decref(origin);
    return ok;
}

static bool take_program(struct pipeline *pipeline, const struct reader_item *item,
                         struct error *err)
{
    struct store *store = pipeline->consumer->store;
    struct journal_key key = {0};
    enum saved_match match = SAVED_NOT;

    if (store && store_has(store, STORE_JOURNAL) && !look_up(pipeline, item, &key, &match, err))
        return false;
    if (match == SAVED_NOT)
        return pending_start(pipeline, item, key, err);
    if (match == SAVED_SAME) {
        pipeline->meter.skipped++;
    } else {
        error_set(err, ERROR_INVALID, "it has changed since its result was saved; %s",
                  pipeline->session->kind == QUERY_EMBED ? "--update computes it again"
                                                         : "--overwrite starts again");
        report_failure(pipeline, item->place, err);
    }
    return true;
}

/* `err` comes with the reader's fault. */
static bool take_fault(struct pipeline *pipeline, const struct reader_item *item, struct error *err)
{
    const struct pipeline_consumer *consumer = pipeline->consumer;
    struct error fault = *err;
    bool used = false;

    if (item->record && consumer->take_record &&
        !(deliver_down_to(pipeline, 0, err) &&
          consumer->take_record(consumer->data, item, &used, err)))
        return false;
    if (used) {
        pipeline->meter.skipped++;
    } else {
        pipeline->session->unread++;
        report_failure(pipeline, NULL, &fault);
    }
    return true;
}

static bool read_programs(struct pipeline *pipeline, struct reader *reader, struct error *err)
{
    for (;;) {
        struct reader_item item;
        enum reader_status status = reader_next(reader, &item, err);

        /* Ctrl-C ends the writer of a pipe too, so what was just read may be cut short. */
        if (!check_interrupt(pipeline, err))
            return false;
        if (status == READER_END)
            return deliver_down_to(pipeline, 0, err);
        if (!(status == READER_FAULT ? take_fault : take_program)(pipeline, &item, err))
            return false;
        if (!deliver_down_to(pipeline, pipeline->most_weight, err))
            return false;
    }
}

static void cancel_in_flight(struct pipeline *pipeline)
{
    list_for_each (node, &pipeline->in_flight) {
        struct pending *pending = CONTAINER_OF(node, struct pending, link);

        if (pending->submitted)
            service_cancel(pending->query);
    }
    list_for_each (node, &pipeline->in_flight) {
        struct pending *pending = CONTAINER_OF(node, struct pending, link);

        while (!pending_is_done(pending))
            pending_wait_briefly(pending);
        pending_free(pending);
    }
}

static struct reader *open_reader(struct operands inputs, const struct store *store,
                                  struct error *err)
{
    struct reader *reader = reader_new(inputs.values, inputs.count, &inputs_filter, err);

    for (size_t i = 0; reader && store && i < STORE_PARTS; i++) {
        if (store->parts[i].file && !reader_ignore(reader, fileno(store->parts[i].file), err)) {
            reader_free(reader);
            return NULL;
        }
    }
    return reader;
}

static bool can_be_read_twice(struct operands inputs)
{
    for (size_t i = 0; i < inputs.count; i++) {
        struct stat status;

        if (strcmp(inputs.values[i], "-") == 0 ||
            (stat(inputs.values[i], &status) == 0 && !S_ISREG(status.st_mode) &&
             !S_ISDIR(status.st_mode)))
            return false;
    }
    return true;
}

/* Reading takes seconds where encoding takes hours. Returns 0 if the count cannot be known. */
static size_t count_programs(const struct pipeline *pipeline, struct operands inputs)
{
    struct error ignored;
    struct reader *reader =
        can_be_read_twice(inputs) ? open_reader(inputs, pipeline->consumer->store, &ignored) : NULL;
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

static void warn_of_cuts(const struct pipeline *pipeline)
{
    if (pipeline->truncated > 0)
        log_warning("%zu of %zu programs were truncated: the model read only their start",
                    pipeline->truncated, pipeline->delivered);
    if (pipeline->reference_truncated)
        log_warning("the reference was truncated: the model read only its start");
}

bool pipeline_run(struct session *session, struct operands inputs,
                  const struct pipeline_consumer *consumer, struct error *err)
{
    const struct device *device = session->service->device;
    struct pipeline pipeline = {
        .session = session,
        .consumer = consumer,
        .most_weight = device ? device->settings.cpu.threads * TOKENS_PER_THREAD : 0,
    };
    struct reader *reader = open_reader(inputs, consumer->store, err);

    list_init(&pipeline.in_flight);
    meter_start(&pipeline.meter, meter_is_wanted() ? count_programs(&pipeline, inputs) : 0);

    bool ok = reader && read_programs(&pipeline, reader, err);
    if (ok && pipeline.meter.done + pipeline.meter.skipped == 0 && inputs.count > 0) {
        meter_erase(&pipeline.meter);
        log_warning("the input holds no program");
    }
    meter_end(&pipeline.meter);
    if (consumer->warns_of_cuts)
        warn_of_cuts(&pipeline);
    cancel_in_flight(&pipeline);
    reader_free(reader);
    return ok;
}
