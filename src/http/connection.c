#include "internal.h"

#include "syzencoder/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    /* A stopping server's wait for a busy client's next request, and for its last replies to go. */
    GRACE_MS = 500,
    /* The wait for a sign of life from a client that is being refused. */
    LINGER_MS = 2000,
    /* The wait before probing a client that sends no more. It doubles with each probe. */
    PROBE_MS = 200,
};

/* How long the phase may last. Progress does not extend it, so a slow drip times out too. */
static uint64_t phase_timeout(const struct http_connection *connection)
{
    const struct http_limits *limits = &connection->server->settings.limits;
    uint64_t for_headers = clock_earliest(clock_milliseconds(limits->header_seconds),
                                          connection->counted ? CLOCK_NEVER : LINGER_MS);
    uint64_t for_body = clock_milliseconds(limits->body_seconds);

    switch (connection->phase) {
    case HTTP_IDLE:
        return connection->server->stopping ? GRACE_MS : for_headers;
    case HTTP_HEADERS:
        return for_headers;
    case HTTP_BODY:
    case HTTP_REPLYING:
        return for_body;
    case HTTP_WORKING:
        return limits->work_seconds > 0 ? clock_milliseconds(limits->work_seconds) : CLOCK_NEVER;
    case HTTP_REFUSED:
        return LINGER_MS;
    case HTTP_LINGERING:
        return clock_earliest(for_body, connection->heard - connection->since) + LINGER_MS;
    default:
        return CLOCK_NEVER;
    }
}

static bool awaits_answer(const struct http_connection *connection)
{
    return connection->phase >= HTTP_HEADERS && connection->phase <= HTTP_WORKING;
}

static bool has_unread_bytes(const struct http_connection *connection)
{
    int count = 0;

    return ioctl(connection->fd, FIONREAD, &count) == 0 && count > 0;
}

bool http_connection_hung_up(const struct http_connection *connection)
{
    return poll(&(struct pollfd){.fd = connection->fd, .events = POLLRDHUP}, 1, 0) > 0;
}

static void on_timer_closed(uv_handle_t *handle)
{
    struct http_connection *connection = handle->data;

    list_remove(&connection->link);
    if (!connection->server->stopping)
        uv_timer_stop(&connection->server->backoff);
    http_server_wake(connection->server);
    free(connection);
}

static void on_poll_closed(uv_handle_t *handle)
{
    struct http_connection *connection = handle->data;

    uv_close((uv_handle_t *)&connection->timer, on_timer_closed);
}

static void close_connection(struct http_connection *connection)
{
    connection->server->connection_count--;
    connection->server->counted_connections -= connection->counted;
    http_connection_enter(connection, HTTP_CLOSING);
    uv_close((uv_handle_t *)&connection->poll, on_poll_closed);
    if (!connection->mhd)
        close(connection->fd);
}

/* libmicrohttpd has no function that closes a connection, but it closes one that it finds dead. */
static void shut_down_socket(struct http_connection *connection)
{
    http_connection_enter(connection, HTTP_CLOSING);
    shutdown(connection->fd, SHUT_RDWR);
}

static void explain_deadline(const struct http_connection *connection, struct error *err)
{
    const struct http_server *server = connection->server;
    const struct http_limits *limits = &server->settings.limits;

    if (uv_now(server->loop) >= server->drain_deadline)
        error_set(err, ERROR_UNAVAILABLE, "the server stopped before the request was finished");
    else if (connection->phase == HTTP_WORKING)
        error_set(err, ERROR_DEADLINE, "the work took more than %g s", limits->work_seconds);
    else
        error_set(err, ERROR_TOO_SLOW, "the client took more than %g s to %s",
                  (double)phase_timeout(connection) / 1e3,
                  connection->phase == HTTP_HEADERS ? "send the headers"
                  : connection->phase == HTTP_BODY  ? "send the body"
                                                    : "take the reply");
}

static void arm_deadline(struct http_connection *connection);

static void probe(struct http_connection *connection)
{
    struct http_reply *reply = &connection->request->reply;

    connection->probe_at = CLOCK_NEVER;
    if (http_reply_probe(reply, connection->fd))
        connection->probe_at =
            uv_now(connection->server->loop) + ((uint64_t)PROBE_MS << reply->sent);
    arm_deadline(connection);
}

static void on_deadline(uv_timer_t *timer)
{
    struct http_connection *connection = timer->data;
    struct error err;

    explain_deadline(connection, &err);
    if (uv_now(timer->loop) >= connection->probe_at) {
        probe(connection);
    } else if (connection->phase == HTTP_LINGERING) {
        close_connection(connection);
    } else if (connection->phase == HTTP_WORKING) {
        http_request_abandon(connection->request, &err);
    } else if (awaits_answer(connection)) {
        http_connection_refuse(connection, &err);
    } else {
        if (connection->request)
            connection->request->error = err;
        shut_down_socket(connection);
    }
}

static void arm_deadline(struct http_connection *connection)
{
    const struct http_server *server = connection->server;
    uint64_t now = uv_now(server->loop);
    uint64_t deadline =
        clock_earliest(connection->since + phase_timeout(connection),
                       server->drain_deadline + (awaits_answer(connection) ? 0 : GRACE_MS));

    deadline = clock_earliest(deadline, connection->probe_at);
    if (connection->phase == HTTP_CLOSING || deadline >= CLOCK_NEVER)
        uv_timer_stop(&connection->timer);
    else
        uv_timer_start(&connection->timer, on_deadline, deadline - clock_earliest(deadline, now),
                       0);
}

static void on_reset(uv_poll_t *handle, int status, int events)
{
    const struct http_connection *connection = handle->data;
    struct error err;

    (void)status, (void)events;
    error_set(&err, ERROR_CANCELLED, HTTP_CLIENT_LEFT);
    http_request_abandon(connection->request, &err);
}

/*
 * A client that has gone looks like one that only shut down its sending side, until it is sent
 * something and resets the connection. So the first bytes of the reply go ahead as probes.
 */
static void await_reset(struct http_connection *connection)
{
    /* Errors and hang-ups are reported whatever is asked for, so ask for what never comes. */
    uv_poll_start(&connection->poll, UV_PRIORITIZED, on_reset);
    connection->half_closed = true;
    connection->probe_at = uv_now(connection->server->loop) + PROBE_MS;
    arm_deadline(connection);
}

/*
 * libmicrohttpd does not watch a suspended connection. Being edge-triggered, it can also miss an
 * end of file that arrives along with the last bytes; shutting down our side makes a fresh edge.
 */
static void on_hang_up(uv_poll_t *handle, int status, int events)
{
    struct http_connection *connection = handle->data;

    (void)events;
    if (connection->phase <= HTTP_BODY && has_unread_bytes(connection))
        return;
    uv_poll_stop(handle);
    if (connection->phase != HTTP_WORKING)
        shutdown(connection->fd, SHUT_RD);
    else if (status < 0)
        on_reset(handle, status, events);
    else
        await_reset(connection);
}

void http_connection_enter(struct http_connection *connection, enum http_phase phase)
{
    connection->phase = phase;
    connection->probe_at = CLOCK_NEVER;
    connection->since = connection->heard = uv_now(connection->server->loop);
    arm_deadline(connection);
    if (phase <= HTTP_WORKING && !uv_is_active((uv_handle_t *)&connection->poll))
        uv_poll_start(&connection->poll, UV_DISCONNECT, on_hang_up);
}

void http_connection_drain(struct http_connection *connection)
{
    if (connection->phase == HTTP_IDLE && has_unread_bytes(connection))
        connection->since = uv_now(connection->server->loop);
    arm_deadline(connection);
}

bool http_connection_count_in(struct http_connection *connection)
{
    struct http_server *server = connection->server;

    /* A stopping server takes all that were queued, since they could not retry. */
    if (!connection->counted &&
        (server->counted_connections < server->settings.limits.connections || server->stopping)) {
        connection->counted = true;
        server->counted_connections++;
    }
    return connection->counted;
}

struct http_connection *http_connection_new(struct http_server *server, struct MHD_Connection *mhd,
                                            int fd, struct error *err)
{
    struct http_connection *connection = memory_new(1, sizeof *connection, err);

    if (!connection)
        return NULL;
    /* With a live socket, only the kernel's running out of memory makes this fail. */
    if (uv_poll_init(server->loop, &connection->poll, fd) != 0) {
        free(connection);
        error_no_memory(err);
        return NULL;
    }
    uv_timer_init(server->loop, &connection->timer);
    connection->poll.data = connection->timer.data = connection;
    connection->server = server;
    connection->mhd = mhd;
    connection->fd = fd;
    list_append(&server->connections, &connection->link);
    server->connection_count++;
    return connection;
}

/* Leaves libmicrohttpd a connection with no request, which it closes. */
static void end_raw_reply(struct http_connection *connection)
{
    shutdown(connection->fd, SHUT_WR);
    connection->cut_short = true;
    http_connection_enter(connection, HTTP_REFUSED);
}

static void give_back_to_mhd(const struct http_connection *connection)
{
    MHD_resume_connection(connection->mhd);
    http_server_wake(connection->server);
}

static void on_writable(uv_poll_t *handle, int status, int events)
{
    struct http_connection *connection = handle->data;
    struct http_request *request = connection->request;
    bool whole = status == 0 && http_reply_write_raw(&request->reply, connection->fd);
    struct error err = request->error;

    (void)events;
    if (status == 0 && !whole && errno == EAGAIN)
        return;
    if (connection->phase != HTTP_CLOSING)
        error_set(&err, ERROR_CANCELLED, HTTP_CLIENT_LEFT);
    uv_poll_stop(handle);
    http_request_end(request, whole ? NULL : &err);
    end_raw_reply(connection);
    give_back_to_mhd(connection);
}

void http_connection_resume(struct http_connection *connection)
{
    struct http_reply *reply = &connection->request->reply;

    if (connection->half_closed)
        uv_poll_stop(&connection->poll);
    http_connection_enter(connection, HTTP_REPLYING);
    if (reply->sent == 0) {
        give_back_to_mhd(connection);
    } else {
        reply->last = true;
        uv_poll_start(&connection->poll, UV_WRITABLE, on_writable);
    }
}

/* An error is so small that one try to write it is enough. */
void http_connection_refuse(struct http_connection *connection, const struct error *err)
{
    struct http_request *request = connection->request;

    if (request) {
        http_request_set_error(request, err);
        request->reply.last = true;
        http_reply_write_raw(&request->reply, connection->fd);
        http_request_end(request, NULL);
    } else {
        http_server_refuse(connection->server, connection->fd, err);
    }
    end_raw_reply(connection);
}

bool http_connection_evict(struct http_connection *connection)
{
    struct error err;

    error_set(&err, ERROR_BUSY, "the server has no room for a connection that is silent");
    if (connection->phase <= HTTP_BODY) {
        if (has_unread_bytes(connection))
            return false;
        http_connection_refuse(connection, &err);
    }
    if (connection->phase == HTTP_LINGERING)
        close_connection(connection);
    else if (connection->phase == HTTP_REFUSED)
        shut_down_socket(connection);
    else
        return false;
    return true;
}

static void on_unwanted_bytes(uv_poll_t *handle, int status, int events)
{
    struct http_connection *connection = handle->data;
    char bytes[64 * KIB];
    ssize_t got = recv(connection->fd, bytes, sizeof bytes, 0);

    (void)events;
    if (status < 0 || got == 0 || (got < 0 && errno != EAGAIN)) {
        close_connection(connection);
        return;
    }
    connection->heard = uv_now(connection->server->loop);
    arm_deadline(connection);
}

/*
 * Closing a socket that still receives resets it, and a client that sends all before it reads would
 * never see why it was refused. So a copy of the socket stays open and throws the rest away.
 */
static void linger(struct http_server *server, int fd)
{
    struct error ignored;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (copy < 0)
        return;

    struct http_connection *connection = http_connection_new(server, NULL, copy, &ignored);
    if (!connection) {
        close(copy);
        return;
    }
    http_connection_enter(connection, HTTP_LINGERING);
    uv_poll_start(&connection->poll, UV_READABLE, on_unwanted_bytes);
}

void http_connection_closed(struct http_connection *connection)
{
    if (connection->phase != HTTP_CLOSING &&
        (connection->cut_short || has_unread_bytes(connection)))
        linger(connection->server, connection->fd);
    close_connection(connection);
}
