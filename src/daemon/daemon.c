/*
 * The daemon's life. It listens first, so that health checks are answered while the model loads on
 * the thread pool. The loop ends when the server has drained and the pool has nothing left.
 *
 * On a socket from systemd it loads first: the client that woke us should wait, not get a 503.
 */
#include "daemon.h"
#include "supervisor.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/routes/router.h"

#include <signal.h>
#include <string.h>

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

enum { WEIGHTS_CHECK_MS = 500 };

struct daemon {
    const struct settings *settings;
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(handled_signals)];
    uv_timer_t watchdog;
    struct http_settings http;
    struct router *router;
    bool listening;
    struct service *service;
    struct online_settings online_settings;
    struct online *online;       /* NULL without a state folder */
    struct campaigns *campaigns; /* likewise */
    struct follower *follower;   /* NULL unless it is a replica */
    struct syzpilot *pilot;      /* NULL unless it was asked for */
    bool piloting;               /* the loop has taken it over from the load */
    double started;

    uv_timer_t weights_timer; /* runs between checks that the model's file is unchanged */
    uv_work_t weights_check;
    struct error weights_fault;

    uv_work_t work; /* the load, or a scan of the classifier folder: one at a time */
    bool working;
    bool scan_wanted;
    atomic_bool stopping;
    bool stopped;
    bool failed;
    struct error *err;
};

static bool start_listening(struct daemon *daemon)
{
    const char *address = router_listen(daemon->router, daemon->http, daemon->err);

    if (!address)
        return false;
    daemon->listening = true;
    log_info("listening on %s", address);
    if (daemon->http.inherited_fd >= 0 && strcmp(address, daemon->http.listen) != 0)
        log_warning("the socket from systemd replaces listen = %s", daemon->http.listen);
    return true;
}

static void on_drained(void *data)
{
    struct daemon *daemon = data;

    daemon->stopped = true;
    router_close(daemon->router);
}

/* A second signal does not wait. */
static void daemon_stop(struct daemon *daemon)
{
    double drain_seconds = daemon->stopping ? 0 : daemon->settings->drain_seconds;

    if (daemon->piloting)
        syzpilot_stop(daemon->pilot, drain_seconds);
    if (daemon->stopped)
        return;
    daemon->stopping = true;
    supervisor_notify("STOPPING=1\nSTATUS=Finishing accepted requests");
    if (daemon->listening)
        router_stop(daemon->router, drain_seconds, on_drained, daemon);
    else
        on_drained(daemon);
}

static void scan_on_pool(uv_work_t *work)
{
    const struct daemon *daemon = work->data;
    struct error err;

    if (!classifiers_scan(daemon->service->classifiers, &err))
        log_error("%s", err.message);
    if (daemon->online)
        online_rescan(daemon->online);
}

static void become_ready(uv_work_t *work, int status);

static void scan_if_wanted(struct daemon *daemon)
{
    if (!daemon->scan_wanted || daemon->working || daemon->stopping)
        return;
    daemon->scan_wanted = false;
    daemon->working = true;
    supervisor_notify_reloading("Reading the classifier folder");
    uv_queue_work(&daemon->loop, &daemon->work, scan_on_pool, become_ready);
}

static void become_ready(uv_work_t *work, int status)
{
    struct daemon *daemon = work->data;

    (void)status;
    daemon->working = false;
    if (!daemon->stopping)
        supervisor_notify("READY=1\nSTATUS=Serving");
    scan_if_wanted(daemon);
}

static void check_weights_on_pool(uv_work_t *work)
{
    struct daemon *daemon = CONTAINER_OF(work, struct daemon, weights_check);

    daemon->weights_fault.kind = ERROR_NONE;
    safetensors_check_unchanged(daemon->service->model->file, &daemon->weights_fault);
}

static void check_weights(uv_timer_t *timer);

static void on_weights_checked(uv_work_t *work, int status)
{
    struct daemon *daemon = CONTAINER_OF(work, struct daemon, weights_check);

    (void)status;
    if (daemon->stopping)
        return;
    router_set_fault(daemon->router, &daemon->weights_fault);
    uv_timer_start(&daemon->weights_timer, check_weights, WEIGHTS_CHECK_MS, 0);
}

static void check_weights(uv_timer_t *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, weights_timer);

    if (!daemon->stopping)
        uv_queue_work(timer->loop, &daemon->weights_check, check_weights_on_pool,
                      on_weights_checked);
}

static bool start_service(struct daemon *daemon)
{
    struct service_settings settings = daemon->settings->service;
    char *state_folder = daemon->settings->online.folder;

    if (!settings.classifier_dir)
        settings.classifier_dir = supervisor_state_folder();
    if (!settings.classifier_dir)
        settings.classifier_dir = state_folder;
    if (state_folder && !online_make_folder(state_folder, daemon->err))
        return false;
    daemon->service = service_open(&settings, &daemon->stopping, daemon->err);
    /* Only a fingerprint taken now can later tell a touched file from a changed one. */
    return daemon->service && model_fingerprint(daemon->service->model, daemon->err) &&
           service_start(daemon->service, &settings, daemon->err);
}

/* Nobody asked for learning in systemd's folder, which replicas may share, so serving goes on. */
static bool open_state(struct daemon *daemon)
{
    struct online_settings *settings = &daemon->online_settings;
    bool asked_for = daemon->settings->online.folder || daemon->settings->syzpilot.listen;

    *settings = daemon->settings->online;
    if (!settings->folder)
        settings->folder = supervisor_state_folder();
    if (!settings->folder)
        return true;
    daemon->online = online_open(daemon->service, settings, daemon->err);
    if (!daemon->online && !asked_for)
        log_warning("learning is off: %s", daemon->err->message);
    if (!daemon->online)
        return !asked_for;
    daemon->campaigns = campaigns_open(settings->folder, daemon->err);
    return daemon->campaigns != NULL;
}

static bool start_following(struct daemon *daemon)
{
    daemon->follower = follower_start(daemon->service->classifiers, &daemon->settings->follower,
                                      daemon->http.api_key, daemon->err);
    return daemon->follower != NULL;
}

static bool start_learning(struct daemon *daemon)
{
    const struct syzpilot_settings *settings = &daemon->settings->syzpilot;

    if (!settings->listen)
        return !daemon->online || online_start(daemon->online, NULL, NULL, daemon->err);
    daemon->pilot = syzpilot_open(settings, daemon->online_settings.folder, daemon->service,
                                  daemon->online, daemon->err);
    return daemon->pilot &&
           online_start(daemon->online, syzpilot_on_promotion, daemon->pilot, daemon->err);
}

static bool start_piloting(struct daemon *daemon)
{
    daemon->piloting = true;
    router_add_metrics(daemon->router, syzpilot_write_metrics, daemon->pilot);
    return syzpilot_listen(daemon->pilot, &daemon->loop, &daemon->http, daemon->err);
}

static void load_on_pool(uv_work_t *work)
{
    struct daemon *daemon = work->data;

    if (daemon->settings->follower.address)
        daemon->failed = !start_service(daemon) || !start_following(daemon);
    else
        daemon->failed = !start_service(daemon) || !open_state(daemon) || !start_learning(daemon);
}

static void on_loaded(uv_work_t *work, int status)
{
    struct daemon *daemon = work->data;

    /* Listen even after a failure, or clients in the socket's queue would wait for ever. */
    if (!daemon->stopping && !daemon->listening && !start_listening(daemon))
        daemon->failed = true;
    if (!daemon->stopping && !daemon->failed && daemon->pilot)
        daemon->failed = !start_piloting(daemon);

    if (daemon->stopping) {
        daemon->failed = false;
    } else if (daemon->failed) {
        daemon_stop(daemon);
        supervisor_notify("STATUS=Failed to start");
    } else {
        const struct device_settings *device = &daemon->service->device->settings;

        router_set_service(daemon->router, daemon->service, daemon->online, daemon->campaigns);
        router_set_follower(daemon->router, daemon->follower);
        log_info("ready after %.2f s: %s in %s on %zu threads", clock_seconds() - daemon->started,
                 daemon->service->model->name, precision_names[device->precision],
                 device->cpu.threads);
        check_weights(&daemon->weights_timer);
        become_ready(work, status);
    }
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct daemon *daemon = handle->data;

    if (number == SIGHUP) {
        daemon->scan_wanted = true;
        scan_if_wanted(daemon);
    } else {
        log_info("stopping");
        daemon_stop(daemon);
    }
}

static void feed_watchdog(uv_timer_t *timer)
{
    (void)timer;
    supervisor_notify("WATCHDOG=1");
}

/* None of these keeps the loop alive, and all of them work until it ends. */
static void watch_signals_and_time(struct daemon *daemon)
{
    uint64_t interval = (uint64_t)(1000 * supervisor_watchdog_interval());

    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        uv_signal_init(&daemon->loop, &daemon->signals[i]);
        daemon->signals[i].data = daemon;
        uv_signal_start(&daemon->signals[i], on_signal, handled_signals[i]);
        uv_unref((uv_handle_t *)&daemon->signals[i]);
    }
    uv_timer_init(&daemon->loop, &daemon->weights_timer);
    uv_unref((uv_handle_t *)&daemon->weights_timer);
    uv_timer_init(&daemon->loop, &daemon->watchdog);
    uv_unref((uv_handle_t *)&daemon->watchdog);
    if (interval > 0)
        uv_timer_start(&daemon->watchdog, feed_watchdog, 0, interval);
}

static void close_loop(struct daemon *daemon)
{
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        uv_close((uv_handle_t *)&daemon->signals[i], NULL);
        /* Closing restored the default, and a late signal must not spoil the exit status. */
        signal(handled_signals[i], SIG_IGN);
    }
    uv_close((uv_handle_t *)&daemon->weights_timer, NULL);
    uv_close((uv_handle_t *)&daemon->watchdog, NULL);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);
    uv_loop_close(&daemon->loop);
}

struct http_settings daemon_http_settings(const struct settings *settings, const struct keys *keys)
{
    return (struct http_settings){
        .listen = settings->listen ? settings->listen : "",
        .api_key = keys->api,
        .admin_key = keys->admin,
        .allow_anonymous = settings->allow_anonymous,
        .allowed_hosts = settings->allowed_hosts,
        .limits = settings->http,
    };
}

bool daemon_run(const struct settings *settings, const struct keys *keys, struct error *err)
{
    struct daemon daemon = {.settings = settings, .started = clock_seconds(), .err = err};
    int status = uv_loop_init(&daemon.loop);

    if (status != 0)
        return error_set(err, ERROR_SYSTEM, "cannot start the event loop: %s", uv_strerror(status));
    watch_signals_and_time(&daemon);
    daemon.http = daemon_http_settings(settings, keys);
    daemon.router = router_new(&daemon.loop, err);
    if (daemon.router && supervisor_socket(&daemon.http.inherited_fd, err) &&
        (daemon.http.inherited_fd >= 0 || start_listening(&daemon))) {
        daemon.work.data = &daemon;
        daemon.working = true;
        supervisor_notify("STATUS=Loading the model");
        uv_queue_work(&daemon.loop, &daemon.work, load_on_pool, on_loaded);
    } else {
        /* A signal may still come, and must find nothing to stop or to scan. */
        daemon.failed = true;
        daemon.stopping = true;
        on_drained(&daemon);
    }
    uv_run(&daemon.loop, UV_RUN_DEFAULT);
    close_loop(&daemon);
    follower_free(daemon.follower);
    online_stop(daemon.online);
    syzpilot_close(daemon.pilot);
    campaigns_close(daemon.campaigns);
    online_close(daemon.online);
    service_free(daemon.service);
    return !daemon.failed;
}
