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

/* Text that is held but not read weighs too, and so does the smallest program. */
enum { BYTES_PER_TOKEN = 64, LEAST_WEIGHT = 16 };

struct task {
    struct list in_flight;
    json_t *id;
    char *place;
    struct journal_key key;
    struct query *query;
    struct job *job; /* while it is in the engine */
    sem_t ended;
    size_t weight;
};

struct pipeline {
    struct session *session;
    const struct pipeline_consumer *consumer;
    struct list tasks; /* the oldest first */
    size_t weight, most_weight;
    struct meter meter;
};

json_t *pipeline_id_of(const struct reader_item *item)
{
    json_t *own = json_object_get(item->record, "id");

    return json_is_integer(own) ? json_incref(own) : json_lossy_string(item->id, strlen(item->id));
}

static struct task *oldest(const struct pipeline *pipeline)
{
    return CONTAINER_OF(pipeline->tasks.next, struct task, in_flight);
}

static void task_free(struct task *task)
{
    if (!task)
        return;
    list_remove(&task->in_flight);
    query_free(task->query);
    sem_destroy(&task->ended);
    json_decref(task->id);
    free(task->place);
    free(task);
}

static bool task_prepare(struct task *task, struct session *session, const struct reader_item *item,
                         struct error *err)
{
    task->id = pipeline_id_of(item);
    task->place = memory_copy(item->place, strlen(item->place), err);
    task->query = query_new(session->service, session->operation, &session->options, err);
    if (!task->id)
        return error_no_memory(err);
    if (!task->place || !task->query ||
        !query_add(task->query, (struct text){item->text, item->size}, err))
        return false;
    task->weight = LEAST_WEIGHT + query_tokens(task->query) + item->size / BYTES_PER_TOKEN;
    return true;
}

static void on_ended(void *data)
{
    struct task *task = data;

    sem_post(&task->ended);
}

static bool has_ended(struct task *task)
{
    if (task->job && sem_trywait(&task->ended) == 0)
        task->job = NULL;
    return !task->job;
}

static void wait_a_moment(struct task *task)
{
    enum { SECOND = 1000000000, MOMENT = SECOND / 10 };
    struct timespec until;

    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + MOMENT) / SECOND;
    until.tv_nsec = (until.tv_nsec + MOMENT) % SECOND;
    if (sem_timedwait(&task->ended, &until) == 0)
        task->job = NULL;
}

static void report(struct pipeline *pipeline, const char *place, const struct error *failure)
{
    meter_erase(&pipeline->meter);
    log_error("%s%s%s", place ? place : "", place ? ": " : "", failure->message);
    pipeline->session->failures++;
    pipeline->meter.skipped++;
}

static bool may_go_on(struct pipeline *pipeline, struct error *err)
{
    const struct output *output = pipeline->consumer->output;

    meter_draw(&pipeline->meter);
    if (!*pipeline->session->interrupted)
        return true;
    if (output && output_has(output, OUTPUT_JOURNAL))
        return error_set(err, ERROR_CANCELLED,
                         "stopped with %zu results saved; the same command, without "
                         "--overwrite, goes on from there",
                         output->count);
    return error_set(err, ERROR_CANCELLED, "stopped");
}

/* Waits for the oldest task, and hands on its result. */
static bool retire(struct pipeline *pipeline, struct error *err)
{
    const struct pipeline_consumer *consumer = pipeline->consumer;
    struct task *task = oldest(pipeline);
    bool ok = true;

    while (!has_ended(task)) {
        if (!may_go_on(pipeline, err))
            return false;
        wait_a_moment(task);
    }
    if (query_finish(task->query, err)) {
        meter_share_terminal(&pipeline->meter);
        ok = consumer->take(consumer->data,
                            &(struct pipeline_result){task->id, task->key, task->query}, err);
        pipeline->meter.done++;
    } else {
        report(pipeline, task->place, err);
    }
    pipeline->weight -= task->weight;
    task_free(task);
    return ok;
}

static bool retire_enough(struct pipeline *pipeline, size_t most_weight, struct error *err)
{
    while (!list_is_empty(&pipeline->tasks) &&
           (pipeline->weight > most_weight || has_ended(oldest(pipeline)))) {
        if (!retire(pipeline, err))
            return false;
    }
    return true;
}

static bool submit(struct pipeline *pipeline, struct task *task, struct job *job, struct error *err)
{
    while (job && !engine_submit(pipeline->session->service->engine, job, on_ended, task, err)) {
        if (err->kind != ERROR_BUSY || list_is_empty(&pipeline->tasks) || !retire(pipeline, err))
            return false;
    }
    task->job = job;
    list_append(&pipeline->tasks, &task->in_flight);
    pipeline->weight += task->weight;
    return true;
}

static bool start(struct pipeline *pipeline, const struct reader_item *item, struct journal_key key,
                  struct error *err)
{
    struct task *task = memory_new(1, sizeof *task, err);
    struct job *job;

    if (!task)
        return false;
    list_init(&task->in_flight);
    sem_init(&task->ended, 0, 0);
    task->key = key;

    bool planned =
        task_prepare(task, pipeline->session, item, err) && query_plan(task->query, &job, err);
    if (planned && submit(pipeline, task, job, err))
        return true;
    task_free(task);
    if (!planned)
        report(pipeline, item->place, err);
    return !planned;
}

static bool take_program(struct pipeline *pipeline, const struct reader_item *item,
                         struct error *err)
{
    struct output *output = pipeline->consumer->output;
    struct journal_key key = {0};
    enum journal_match match = JOURNAL_NEW;

    if (output && output_has(output, OUTPUT_JOURNAL)) {
        key = journal_key_of(item->id, item->text, item->size);
        match = journal_set_claim(&output->saved, key);
    }
    if (match == JOURNAL_NEW)
        return start(pipeline, item, key, err);
    if (match == JOURNAL_SAVED) {
        pipeline->meter.skipped++;
    } else {
        error_set(err, ERROR_INVALID,
                  "it has changed since its result was saved; --overwrite starts again");
        report(pipeline, item->place, err);
    }
    return true;
}

static void take_fault(struct pipeline *pipeline, const struct reader_item *item,
                       const struct error *fault)
{
    const struct pipeline_consumer *consumer = pipeline->consumer;

    if (item->record && consumer->take_record && consumer->take_record(consumer->data, item))
        pipeline->meter.skipped++;
    else
        report(pipeline, NULL, fault);
}

static bool feed(struct pipeline *pipeline, struct reader *reader, struct error *err)
{
    for (;;) {
        struct reader_item item;
        enum reader_status status = reader_next(reader, &item, err);

        /* Ctrl-C ends the writer of a pipe too, so what was just read may be cut short. */
        if (!may_go_on(pipeline, err))
            return false;
        if (status == READER_END)
            return retire_enough(pipeline, 0, err);
        if (status == READER_FAULT)
            take_fault(pipeline, &item, err);
        else if (!take_program(pipeline, &item, err))
            return false;
        if (!retire_enough(pipeline, pipeline->most_weight, err))
            return false;
    }
}

static void abandon(struct pipeline *pipeline)
{
    list_for_each (node, &pipeline->tasks) {
        struct task *task = CONTAINER_OF(node, struct task, in_flight);

        if (task->job)
            engine_cancel(pipeline->session->service->engine, task->job);
    }
    list_for_each (node, &pipeline->tasks) {
        struct task *task = CONTAINER_OF(node, struct task, in_flight);

        while (!has_ended(task))
            wait_a_moment(task);
        task_free(task);
    }
}

static struct reader *open_reader(struct operands inputs, const struct output *output,
                                  struct error *err)
{
    struct reader *reader = reader_new(inputs.values, inputs.count, err);

    for (size_t i = 0; reader && output && i < OUTPUT_PARTS; i++) {
        if (output->parts[i].file && !reader_ignore(reader, fileno(output->parts[i].file), err)) {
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
    struct reader *reader = can_be_read_twice(inputs)
                                ? open_reader(inputs, pipeline->consumer->output, &ignored)
                                : NULL;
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

bool pipeline_run(struct session *session, struct operands inputs,
                  const struct pipeline_consumer *consumer, struct error *err)
{
    const struct device *device = session->service->device;
    struct pipeline pipeline = {
        .session = session,
        .consumer = consumer,
        .most_weight = device ? device->settings.cpu.threads * TOKENS_PER_THREAD : 0,
    };
    struct reader *reader = open_reader(inputs, consumer->output, err);

    list_init(&pipeline.tasks);
    meter_start(&pipeline.meter, meter_is_wanted() ? count_programs(&pipeline, inputs) : 0);

    bool ok = reader && feed(&pipeline, reader, err);
    if (ok && pipeline.meter.done + pipeline.meter.skipped == 0 && inputs.count > 0) {
        meter_erase(&pipeline.meter);
        log_warning("the input holds no program");
    }
    meter_end(&pipeline.meter);
    abandon(&pipeline);
    reader_free(reader);
    return ok;
}
