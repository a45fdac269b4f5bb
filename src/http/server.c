#include "internal.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    SPARE_CONNECTIONS = 64,
    OTHER_DESCRIPTORS = 64, /* for the loop, the model and the classifiers */
    ACCEPTS_PER_TURN = 32,
    BACKOFF_MS = 250,
    CROWD_GAP_MS = 2000, /* after so long with room, a crowd is a new one */
};

const struct listener *http_server_listener(const struct http_server *server)
{
    return &server->listener;
}

struct http_load http_server_load(const struct http_server *server)
{
    return (struct http_load){server->connection_count, server->buffered_bytes,
                              server->refused_peers};
}

void http_server_next_id(struct http_server *server, char out[HTTP_ID_SIZE])
{
    snprintf(out, HTTP_ID_SIZE, "%016" PRIx64, server->next_id++);
}

void http_server_refuse(struct http_server *server, int fd, const struct error *err)
{
    struct http_reply reply = {.last = true, .write_error = server->settings.write_error};

    http_server_next_id(server, reply.request_id);
    http_reply_set_error(&reply, err);
    http_reply_write_raw(&reply, fd);
    log_write(err->kind == ERROR_BUSY ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR, "request %s: %s",
              reply.request_id, err->message);
    buffer_release(&reply.body);
}

static void on_handle_closed(uv_handle_t *handle)
{
    struct http_server *server = handle->data;
    void (*stopped)(void *context) = server->stopped;
    void *context = server->settings.context;

    if (--server->open_handles > 0)
        return;
    free(server);
    if (stopped)
        stopped(context);
}

static void track_handle(struct http_server *server, void *handle)
{
    uv_handle_set_data(handle, server);
    server->open_handles++;
}

static void close_handle(void *handle)
{
    if (uv_handle_get_data(handle) && !uv_is_closing(handle))
        uv_close(handle, on_handle_closed);
}

static void stop_accepting(struct http_server *server)
{
    close_handle(&server->arrivals);
    close_handle(&server->backoff);
    listener_close(&server->listener);
}

static void close_server(struct http_server *server)
{
    stop_accepting(server);
    close_handle(&server->traffic);
    close_handle(&server->pump);
    if (server->mhd)
        MHD_stop_daemon(server->mhd);
}

static bool has_room(const struct http_server *server)
{
    return server->connection_count <
           server->settings.limits.connections + server->spare_connections;
}

static void fit_descriptor_limit(struct http_server *server)
{
    size_t *connections = &server->settings.limits.connections;
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);

    size_t room = files.rlim_cur - min_size(files.rlim_cur / 2, OTHER_DESCRIPTORS);
    server->spare_connections = min_size(room / 4, SPARE_CONNECTIONS);
    room -= server->spare_connections;
    if (*connections <= room)
        return;
    log_warning("the limit of %zu open files leaves room for %zu connections, not %zu: raise it "
                "with ulimit -n or LimitNOFILE=",
                (size_t)files.rlim_cur, room, *connections);
    *connections = room;
}

static void on_backoff_end(uv_timer_t *timer)
{
    http_server_wake(timer->data);
}

/* The oldest of those past the limit goes, or with `idle_too` any that is between requests. */
static bool evict_one(struct http_server *server, bool idle_too)
{
    list_for_each (node, &server->connections) {
        struct http_connection *connection = CONTAINER_OF(node, struct http_connection, link);

        if ((!connection->counted || (idle_too && connection->phase == HTTP_IDLE)) &&
            http_connection_evict(connection))
            return true;
    }
    return false;
}

/*
 * Clients wait in the listen queue, and one may be a health check. A brief crowd gets time to
 * speak. Once it has lasted, silent connections give way. Meanwhile the listener, which stays
 * readable, must not spin the loop. Returns whether room is coming.
 */
static bool make_room(struct http_server *server, bool idle_too)
{
    uint64_t now = uv_now(server->loop);

    if (now - server->crowded_at > CROWD_GAP_MS)
        server->crowded_since = now;
    server->crowded_at = now;
    if (now - server->crowded_since >= BACKOFF_MS && evict_one(server, idle_too))
        return true;
    uv_timer_start(&server->backoff, on_backoff_end, BACKOFF_MS, 0);
    return false;
}

/* Returns false when it is no use trying again at once. */
static bool accept_one(struct http_server *server)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    int fd =
        accept4(server->listener.fd, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd >= 0 && !networks_admit(server->settings.networks, (struct sockaddr *)&peer)) {
        server->refused_peers++;
        close(fd);
        return true;
    }
    if (fd >= 0) {
        if (server->listener.scope != LISTENER_UNIX)
            setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        /* This closes the socket if it fails. */
        if (MHD_add_connection(server->mhd, fd, (struct sockaddr *)&peer, size) != MHD_YES)
            log_error("cannot take a connection: %s", strerror(errno));
        return true;
    }
    if (errno == ECONNABORTED || errno == EINTR)
        return true;

    int failure = errno;
    if (failure != EAGAIN && (server->stopping || !make_room(server, true)))
        log_warning("cannot accept a connection: %s", strerror(failure));
    return false;
}

static void on_arrival(uv_poll_t *handle, int status, int events)
{
    struct http_server *server = handle->data;

    (void)status, (void)events;
    if (!has_room(server))
        make_room(server, false);
    for (int i = 0; i < ACCEPTS_PER_TURN && has_room(server) && accept_one(server); i++)
        continue;
    http_server_wake(server);
}

static void watch_listener(struct http_server *server)
{
    if (uv_is_active((uv_handle_t *)&server->backoff))
        uv_poll_stop(&server->arrivals);
    else if (!uv_is_active((uv_handle_t *)&server->arrivals))
        uv_poll_start(&server->arrivals, UV_READABLE, on_arrival);
}

/* A run moves each connection one step, and the timeout is set only if some have more to take. */
static void run_mhd(struct http_server *server)
{
    MHD_UNSIGNED_LONG_LONG timeout;

    uv_idle_stop(&server->pump);
    MHD_run(server->mhd);
    if (MHD_get_timeout(server->mhd, &timeout) == MHD_YES)
        http_server_wake(server);
    if (!server->stopping)
        watch_listener(server);
    else if (list_is_empty(&server->connections) && server->request_count == 0)
        close_server(server);
}

static void on_traffic(uv_poll_t *handle, int status, int events)
{
    (void)status, (void)events;
    run_mhd(handle->data);
}

static void on_pump(uv_idle_t *handle)
{
    run_mhd(handle->data);
}

/* Not a timer: before libuv 1.45, one that keeps restarting at zero starves all I/O. */
void http_server_wake(struct http_server *server)
{
    uv_idle_start(&server->pump, on_pump);
}

bool http_settings_check(const struct http_settings *settings, struct error *err)
{
    struct listener listener;

    return listener_examine(&listener, settings->listen, err) &&
           http_guard_settings(settings, &listener, err);
}

static bool open_listener(struct http_server *server, struct error *err)
{
    const struct http_settings *settings = &server->settings;
    struct listener *listener = &server->listener;

    if (settings->inherited_fd >= 0)
        return listener_inherit(listener, settings->inherited_fd, err) &&
               http_guard_settings(settings, listener, err);
    return listener_bind(listener, settings->listen, err) &&
           http_guard_settings(settings, listener, err) && listener_listen(listener, err);
}

static bool open_poll(struct http_server *server, uv_poll_t *handle, int fd, uv_poll_cb callback,
                      struct error *err)
{
    int code = uv_poll_init(server->loop, handle, fd);

    if (code != 0)
        return error_set(err, ERROR_SYSTEM, "cannot watch a socket: %s", uv_strerror(code));
    track_handle(server, handle);
    uv_poll_start(handle, UV_READABLE, callback);
    return true;
}

static bool start_serving(struct http_server *server, struct error *err)
{
    server->mhd = http_callbacks_start(server);
    if (!server->mhd)
        return error_from_errno(err, "cannot start libmicrohttpd");

    int epoll_fd = MHD_get_daemon_info(server->mhd, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    return open_poll(server, &server->traffic, epoll_fd, on_traffic, err) &&
           open_poll(server, &server->arrivals, server->listener.fd, on_arrival, err);
}

struct http_server *http_server_start(uv_loop_t *loop, const struct http_settings *settings,
                                      struct error *err)
{
    struct http_server *server = memory_new(1, sizeof *server, err);

    if (!server)
        return NULL;
    server->loop = loop;
    server->settings = *settings;
    server->drain_deadline = CLOCK_NEVER;
    list_init(&server->connections);
    fit_descriptor_limit(server);
    /* A random start keeps the ids of replicas apart. They are no secret, so zero would do. */
    uv_random(NULL, NULL, &server->next_id, sizeof server->next_id, 0, NULL);
    uv_idle_init(loop, &server->pump);
    track_handle(server, &server->pump);
    uv_timer_init(loop, &server->backoff);
    track_handle(server, &server->backoff);

    if (open_listener(server, err) && start_serving(server, err))
        return server;
    close_server(server);
    return NULL;
}

void http_server_stop(struct http_server *server, double drain_seconds,
                      void (*stopped)(void *context))
{
    uv_update_time(server->loop);
    uint64_t deadline = uv_now(server->loop) + clock_milliseconds(drain_seconds);

    server->stopped = stopped;
    if (uv_is_closing((uv_handle_t *)&server->pump))
        return;
    server->drain_deadline = clock_earliest(server->drain_deadline, deadline);
    if (!server->stopping) {
        server->stopping = true;
        /* A client in the listen queue may have sent its request, so we owe it an answer. */
        for (int i = 0; i <= SOMAXCONN && accept_one(server); i++)
            continue;
        stop_accepting(server);
    }
    list_for_each (node, &server->connections)
        http_connection_drain(CONTAINER_OF(node, struct http_connection, link));
    http_server_wake(server);
}
