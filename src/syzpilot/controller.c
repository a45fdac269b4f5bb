/* POST /register and POST /unregister/TASK_ID */
#include "internal.h"
#include "messages.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"

#include <stdlib.h>
#include <string.h>

/* A task's model keeps its name and this version, whichever classifier serves under them. */
#define MODEL_VERSION "1.0"

/* A registration, which may displace a task, or the end of one. */
struct change {
    struct update update;
    struct http_request *request;
    struct task_record record;
    struct task *added;
    struct task *removed;
};

static struct change *change_of(struct update *update)
{
    return CONTAINER_OF(update, struct change, update);
}

static bool has_same_callback(const struct task_record *a, const struct task_record *b)
{
    return a->callback_port == b->callback_port && ip_address_equal(&a->host, &b->host);
}

/* One that has sent no batch goes first, and then the longest silent. */
static bool gives_way_before(const struct task *a, const struct task *b)
{
    bool a_is_empty = a->record.waypoints == 0, b_is_empty = b->record.waypoints == 0;

    return a_is_empty != b_is_empty ? a_is_empty : a->heard < b->heard;
}

/* A manager that crashes never unregisters. */
static struct task *find_dead_task(const struct syzpilot *pilot, const struct task_record *newcomer)
{
    struct task *found = NULL;

    list_for_each (node, &pilot->tasks) {
        struct task *task = CONTAINER_OF(node, struct task, link);
        bool dead = task->record.callback_port == 0 || has_same_callback(&task->record, newcomer) ||
                    clock_seconds() - task->heard >= pilot->settings->idle_seconds;

        if (dead && (!found || gives_way_before(task, found)))
            found = task;
    }
    return found;
}

static bool begin_registration(struct update *update, struct error *err)
{
    struct change *change = change_of(update);
    struct syzpilot *pilot = update->pilot;

    if (pilot->stopping)
        return error_set(err, ERROR_UNAVAILABLE, "the daemon is stopping");
    if (pilot->task_count >= pilot->settings->tasks) {
        change->removed = find_dead_task(pilot, &change->record);
        if (!change->removed)
            return error_set(err, ERROR_UNAVAILABLE,
                             "the daemon is at its limit of %zu tasks (--syzpilot-max-tasks)",
                             pilot->settings->tasks);
    }
    change->added = task_new(pilot, &change->record, err);
    if (change->added)
        change->record = change->added->record;
    return change->added != NULL;
}

static bool store_change(struct update *update, struct error *err)
{
    struct change *change = change_of(update);
    struct syzpilot *pilot = update->pilot;
    int64_t removed = change->removed ? change->removed->record.run : 0;

    return change->added ? tasks_add(&pilot->db, &change->record, removed, err)
                         : tasks_end(&pilot->db, removed, err);
}

static json_t *admit(struct syzpilot *pilot, struct task *task, const struct task_record *record)
{
    char callback[ENDPOINT_SIZE];

    list_for_each (node, &pilot->tasks) {
        struct task_record *other = &CONTAINER_OF(node, struct task, link)->record;

        if (has_same_callback(other, record))
            other->callback_port = 0;
    }
    task->record = *record;
    task_admit(task);
    ip_endpoint_format(callback, &record->host, record->callback_port);
    log_info("task %s registered from %s: classifier %s, batches on port %u", record->id, callback,
             record->model, record->receiver_port);
    return json_pack("{s:s, s:i, s:i, s:s, s:s}", "task_id", record->id, "receiver_port",
                     (int)record->receiver_port, "torchserve_port", (int)record->prediction_port,
                     "model_name", record->model, "model_version", MODEL_VERSION);
}

static void finish_change(struct update *update, const struct error *failure)
{
    struct change *change = change_of(update);
    struct buffer body = {0};

    if (failure) {
        if (change->added)
            task_end(change->added);
        http_fail(change->request, failure);
        free(change);
        return;
    }
    if (change->removed) {
        log_info("task %s %s", change->removed->record.id,
                 change->added ? "gave way to a new one" : "unregistered");
        task_end(change->removed);
    }
    json_write(&body, change->added ? admit(update->pilot, change->added, &change->record)
                                    : json_pack("{s:s}", "status", "unregistered"));
    http_reply(change->request, "application/json", &body);
    free(change);
}

static void queue_change(struct syzpilot *pilot, struct http_request *request,
                         bool (*begin)(struct update *update, struct error *err),
                         const struct task_record *record)
{
    struct error err;
    struct change *change = memory_new(1, sizeof *change, &err);

    if (!change) {
        http_fail(request, &err);
        return;
    }
    change->update =
        (struct update){.begin = begin, .store = store_change, .finish = finish_change};
    change->request = request;
    change->record = *record;
    update_queue(pilot, &change->update);
}

/* Trusting `host_ip` would let a caller aim our requests at any host that we can reach. */
static void serve_register(struct http_request *request, void *pilot)
{
    struct task_record record = {.host = http_request_head(request)->peer};
    struct error err;
    bool other_host;

    if (!registration_read(&record, &other_host, http_request_body(request), &err)) {
        http_fail(request, &err);
        return;
    }
    if (other_host)
        log_warning("a fuzzer's callback_ip is not the address that it registers from; guidance "
                    "goes only to the latter");
    queue_change(pilot, request, begin_registration, &record);
}

static bool begin_unregistration(struct update *update, struct error *err)
{
    struct change *change = change_of(update);
    const char *id = http_request_head(change->request)->name;

    list_for_each (node, &update->pilot->tasks) {
        struct task *task = CONTAINER_OF(node, struct task, link);

        if (strcmp(task->record.id, id) == 0)
            change->removed = task;
    }
    return change->removed || error_set(err, ERROR_NOT_FOUND, "there is no task %s", id);
}

static void serve_unregister(struct http_request *request, void *pilot)
{
    queue_change(pilot, request, begin_unregistration, &(struct task_record){0});
}

static const struct http_route routes[] = {
    {"POST", "/register", HTTP_ACCESS_USER, .serve = serve_register},
    {"POST", "/unregister/{task_id}", HTTP_ACCESS_USER, .serve = serve_unregister},
};

/* As FastAPI does, behind which SyzPilot's own server runs. */
static unsigned write_error(struct buffer *body, const struct error *err, unsigned status)
{
    json_write(body,
               json_pack("{s:o}", "detail", json_lossy_string(err->message, strlen(err->message))));
    return status;
}

static void count_request(const struct http_outcome *outcome, void *context)
{
    struct syzpilot *pilot = context;
    size_t result = outcome->status == 200 ? REGISTRATION_ACCEPTED : REGISTRATION_REFUSED;

    if (outcome->route && outcome->route->serve == serve_register)
        pilot->counts.registrations[result]++;
}

bool controller_start(struct syzpilot *pilot, const struct http_settings *http, struct error *err)
{
    const struct http_settings settings = {
        .listen = pilot->settings->listen,
        .inherited_fd = -1,
        .allow_anonymous = pilot->addresses.listed,
        .allowed_hosts = http->allowed_hosts,
        .networks = &pilot->addresses.allowed,
        .write_error = write_error,
        /* Small enough for a body to be parsed on the loop. */
        .limits = {.body_bytes = 16 * KIB,
                   .buffered_bytes = 4 * MIB,
                   .connections = 128,
                   .header_seconds = http->limits.header_seconds,
                   .body_seconds = http->limits.body_seconds},
        .routes = routes,
        .route_count = COUNT_OF(routes),
        .observe = count_request,
        .context = pilot,
    };

    pilot->controller = http_server_start(pilot->loop, &settings, err);
    return pilot->controller || error_prefix(err, "--syzpilot-listen");
}
