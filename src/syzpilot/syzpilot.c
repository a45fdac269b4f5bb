#include "internal.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"

#include <stdlib.h>

enum { REOPEN_MS = 1000 };

static void begin_update(struct syzpilot *pilot);

static struct update *current_update(const struct syzpilot *pilot)
{
    return CONTAINER_OF(pilot->updates.next, struct update, link);
}

static void store_on_pool(uv_work_t *work)
{
    struct update *update = work->data;

    update->ok = update->ok && update->store(update, &update->err);
}

static void finish_update(uv_work_t *work, int status)
{
    struct update *update = work->data;
    struct syzpilot *pilot = update->pilot;

    (void)status;
    list_remove(&update->link);
    update->finish(update, update->ok ? NULL : &update->err);
    if (!list_is_empty(&pilot->updates))
        begin_update(pilot);
}

static void begin_update(struct syzpilot *pilot)
{
    struct update *update = current_update(pilot);

    update->ok = update->begin(update, &update->err);
    pilot->work.data = update;
    uv_queue_work(pilot->loop, &pilot->work, store_on_pool, finish_update);
}

void update_queue(struct syzpilot *pilot, struct update *update)
{
    update->pilot = pilot;
    list_append(&pilot->updates, &update->link);
    if (update == current_update(pilot))
        begin_update(pilot);
}

static bool open_port(struct port *port, enum method method, unsigned number, struct error *err)
{
    struct syzpilot *pilot = port->pilot;
    const struct grpc_settings settings = {
        .host = pilot->host,
        .port = number,
        .networks = &pilot->addresses.allowed,
        .budget = &pilot->budget,
        .methods = &pilot->methods[method],
        .method_count = 1,
        .observe = syzpilot_count_call,
        .context = port,
    };

    port->server = grpc_server_start(pilot->loop, &settings, err);
    return port->server != NULL;
}

static bool is_promised(const struct syzpilot *pilot, unsigned number)
{
    list_for_each (node, &pilot->tasks)
        if (CONTAINER_OF(node, struct task, link)->record.receiver_port == number)
            return true;
    return false;
}

/* Tries the range once round, starting past `previous`. */
static bool open_any_port(struct port *port, enum method method, unsigned previous,
                          struct error *err)
{
    struct syzpilot *pilot = port->pilot;
    unsigned first = pilot->addresses.first_port, last = pilot->addresses.last_port;

    error_set(err, ERROR_UNAVAILABLE, "the tasks have them all");
    for (unsigned i = first; i <= last && err->kind != ERROR_MEMORY; i++) {
        unsigned number = previous < first || previous >= last ? first : previous + 1;

        if (!is_promised(pilot, number) && open_port(port, method, number, err))
            return true;
        previous = number;
    }
    err->kind = ERROR_UNAVAILABLE;
    return error_prefix(err, "no port is free in --syzpilot-ports %u-%u", first, last);
}

static struct task *allocate_task(struct syzpilot *pilot, const struct task_record *record,
                                  struct error *err)
{
    struct task *task = memory_new(1, sizeof *task, err);

    if (task) {
        list_init(&task->link);
        task->receiver.pilot = pilot;
        task->record = *record;
        task->heard = clock_seconds();
    }
    return task;
}

struct task *task_new(struct syzpilot *pilot, const struct task_record *record, struct error *err)
{
    struct task *task = allocate_task(pilot, record, err);

    if (!task || !open_any_port(&task->receiver, METHOD_TRAINING, pilot->newest_port, err)) {
        free(task);
        return NULL;
    }
    task->record.receiver_port = pilot->newest_port = grpc_server_port(task->receiver.server);
    task->record.prediction_port = grpc_server_port(pilot->predictions.server);
    return task;
}

static void on_receiver_stopped(void *port)
{
    struct task *task = CONTAINER_OF(port, struct task, receiver);

    task->receiver.server = NULL;
    if (task->ended)
        free(task);
}

void task_admit(struct task *task)
{
    struct syzpilot *pilot = task->receiver.pilot;

    pthread_mutex_lock(&pilot->lock);
    list_append(&pilot->tasks, &task->link);
    pilot->task_count++;
    pthread_mutex_unlock(&pilot->lock);
    if (pilot->stopping)
        grpc_server_stop(task->receiver.server, 0, on_receiver_stopped);
}

void task_end(struct task *task)
{
    struct syzpilot *pilot = task->receiver.pilot;

    pthread_mutex_lock(&pilot->lock);
    pilot->task_count -= !list_is_empty(&task->link);
    list_remove(&task->link);
    pthread_mutex_unlock(&pilot->lock);
    task->ended = true;
    if (task->receiver.server)
        grpc_server_stop(task->receiver.server, 0, on_receiver_stopped);
    else
        free(task);
}

static bool load_tasks(struct syzpilot *pilot, struct error *err)
{
    struct task_record record = {0};

    while (tasks_find_next(&pilot->db, &record, record.run, err)) {
        if (record.run == 0)
            return tasks_find_newest_port(&pilot->db, &pilot->newest_port, err);

        struct task *task = allocate_task(pilot, &record, err);
        if (!task)
            break;
        task_admit(task);
    }
    return false;
}

struct syzpilot *syzpilot_open(const struct syzpilot_settings *settings, const char *folder,
                               struct service *service, struct online *online, struct error *err)
{
    struct syzpilot *pilot = memory_new(1, sizeof *pilot, err);

    if (!pilot)
        return NULL;
    pilot->settings = settings;
    pilot->service = service;
    pilot->online = online;
    pilot->predictions.pilot = pilot;
    pthread_mutex_init(&pilot->lock, NULL);
    list_init(&pilot->tasks);
    list_init(&pilot->updates);
    if (tasks_open(&pilot->db, folder, err) && addresses_read(&pilot->addresses, settings, err) &&
        load_tasks(pilot, err) && guide_start(pilot, err))
        return pilot;
    syzpilot_close(pilot);
    return NULL;
}

void syzpilot_close(struct syzpilot *pilot)
{
    if (!pilot)
        return;
    guide_stop(&pilot->guide);
    list_for_each (node, &pilot->tasks)
        free(CONTAINER_OF(node, struct task, link));
    tasks_close(&pilot->db);
    pthread_mutex_destroy(&pilot->lock);
    free(pilot);
}

static void on_reopen(uv_timer_t *timer);

/* A port that is taken must not stop the start, or its task could never be unregistered. */
static void reopen_receivers(struct syzpilot *pilot, enum log_level level)
{
    list_for_each (node, &pilot->tasks) {
        struct task *task = CONTAINER_OF(node, struct task, link);
        struct error err;

        if (task->receiver.server ||
            open_port(&task->receiver, METHOD_TRAINING, task->record.receiver_port, &err))
            continue;
        log_write(level, "task %s: %s; trying again until it is free", task->record.id,
                  err.message);
        uv_timer_start(&pilot->reopening, on_reopen, REOPEN_MS, 0);
    }
}

static void on_reopen(uv_timer_t *timer)
{
    reopen_receivers(CONTAINER_OF(timer, struct syzpilot, reopening), LOG_LEVEL_DEBUG);
}

/* A fuzzer never asks for its ports again. */
static bool open_predictions(struct syzpilot *pilot, struct error *err)
{
    if (list_is_empty(&pilot->tasks))
        return open_any_port(&pilot->predictions, METHOD_PREDICTIONS, 0, err);

    const struct task *task = CONTAINER_OF(pilot->tasks.next, struct task, link);
    if (open_port(&pilot->predictions, METHOD_PREDICTIONS, task->record.prediction_port, err))
        return true;
    err->kind = ERROR_UNAVAILABLE;
    return error_prefix(err,
                        "SyzPilot's fuzzers expect predictions on the port that they were given");
}

bool syzpilot_listen(struct syzpilot *pilot, uv_loop_t *loop, const struct http_settings *http,
                     struct error *err)
{
    const struct syzpilot_settings *settings = pilot->settings;

    pilot->loop = loop;
    pilot->methods[METHOD_PREDICTIONS] = (struct grpc_method){
        .path = "/org.pytorch.serve.grpc.inference.InferenceAPIsService/Predictions",
        .message_bytes = http->limits.body_bytes,
        .serve = predictions_serve,
        .work_seconds = settings->work_seconds,
    };
    pilot->methods[METHOD_TRAINING] = (struct grpc_method){
        .path = "/proto.MLTrainingDataService/StreamTrainingData",
        .streaming = true,
        .message_bytes = settings->batch_bytes,
        .serve = receiver_serve,
    };
    pilot->budget.limits = (struct grpc_limits){
        .connections = settings->connections,
        .calls = settings->calls,
        .buffered_bytes = http->limits.buffered_bytes,
        .idle_seconds = http->limits.header_seconds,
        .transfer_seconds = http->limits.body_seconds,
    };
    uv_timer_init(loop, &pilot->reopening);
    pilot->relay = relay_new(loop, err);
    if (!pilot->relay || !controller_start(pilot, http, err))
        return false;
    pilot->host = http_server_listener(pilot->controller)->host;
    if (!open_predictions(pilot, err))
        return false;
    reopen_receivers(pilot, LOG_LEVEL_ERROR);
    log_info("SyzPilot's fuzzers may register at %s; %zu have, and predictions are on port %u",
             http_server_listener(pilot->controller)->address, pilot->task_count,
             grpc_server_port(pilot->predictions.server));
    return true;
}

static void on_controller_stopped(void *pilot)
{
    ((struct syzpilot *)pilot)->controller = NULL;
}

static void on_predictions_stopped(void *port)
{
    struct syzpilot *pilot = ((struct port *)port)->pilot;

    pilot->predictions.server = NULL;
    relay_close(pilot->relay);
    pilot->relay = NULL;
}

void syzpilot_stop(struct syzpilot *pilot, double drain_seconds)
{
    if (!pilot->stopping)
        uv_close((uv_handle_t *)&pilot->reopening, NULL);
    pilot->stopping = true;
    if (pilot->controller)
        http_server_stop(pilot->controller, drain_seconds, on_controller_stopped);
    if (pilot->predictions.server)
        grpc_server_stop(pilot->predictions.server, drain_seconds, on_predictions_stopped);
    else
        on_predictions_stopped(&pilot->predictions);
    list_for_each (node, &pilot->tasks) {
        struct port *receiver = &CONTAINER_OF(node, struct task, link)->receiver;

        if (receiver->server)
            grpc_server_stop(receiver->server, drain_seconds, on_receiver_stopped);
    }
}
