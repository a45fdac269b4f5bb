#include "internal.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>

enum {
    /* The wait for a client to close first. Closing on bytes unread would reset what we sent. */
    LINGER_MS = 500,
    WRITE_BYTES = 64 * 1024,
};

static void advance(struct grpc_connection *connection);

static uv_stream_t *stream_of(struct grpc_connection *connection)
{
    return (uv_stream_t *)&connection->socket;
}

static bool is_closing(const struct grpc_connection *connection)
{
    return uv_is_closing((const uv_handle_t *)&connection->socket);
}

struct grpc_connection *grpc_connection_new(struct grpc_server *server, struct error *err)
{
    struct grpc_budget *budget = server->settings.budget;
    struct grpc_connection *connection = memory_new(1, sizeof *connection, err);

    if (!connection)
        return NULL;
    connection->server = server;
    connection->idle_since = grpc_now(server);
    connection->surplus = budget->connections++ >= budget->limits.connections;
    list_init(&connection->calls);
    list_append(&server->connections, &connection->link);
    server->holders++;

    uv_tcp_init(server->socket.loop, &connection->socket);
    uv_timer_init(server->socket.loop, &connection->timer);
    uv_idle_init(server->socket.loop, &connection->pump);
    connection->socket.data = connection->timer.data = connection->pump.data = connection;
    connection->open_handles = 3;
    return connection;
}

static void on_handle_closed(uv_handle_t *handle)
{
    struct grpc_connection *connection = handle->data;
    struct grpc_server *server = connection->server;

    if (--connection->open_handles > 0)
        return;
    nghttp2_session_del(connection->session);
    buffer_release(&connection->output);
    free(connection);
    grpc_server_drop(server);
}

void grpc_connection_close(struct grpc_connection *connection)
{
    if (is_closing(connection))
        return;
    uv_close((uv_handle_t *)&connection->socket, on_handle_closed);
    uv_close((uv_handle_t *)&connection->timer, on_handle_closed);
    uv_close((uv_handle_t *)&connection->pump, on_handle_closed);
    list_remove(&connection->link);
    connection->server->settings.budget->connections--;
    list_for_each (node, &connection->calls)
        grpc_call_detach(CONTAINER_OF(node, struct grpc_call, link));
}

static void on_pump(uv_idle_t *pump)
{
    advance(pump->data);
}

void grpc_connection_wake(struct grpc_connection *connection)
{
    if (!is_closing(connection))
        uv_idle_start(&connection->pump, on_pump);
}

static void lend_input(uv_handle_t *socket, size_t wanted, uv_buf_t *room)
{
    const struct grpc_connection *connection = socket->data;

    (void)wanted;
    *room = uv_buf_init(connection->server->input, sizeof connection->server->input);
}

static void on_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *room)
{
    struct grpc_connection *connection = socket->data;

    if (size > 0 && !connection->linger_deadline) {
        size = nghttp2_session_mem_recv(connection->session, (uint8_t *)room->base, (size_t)size);
        if (size >= 0)
            advance(connection);
        else
            log_debug("closing a gRPC connection: %s", nghttp2_strerror((int)size));
    }
    if (size < 0)
        grpc_connection_close(connection);
}

static void on_written(uv_write_t *write, int status)
{
    struct grpc_connection *connection = write->handle->data;

    buffer_release(&connection->output);
    if (status != 0 || is_closing(connection)) {
        grpc_connection_close(connection);
        return;
    }
    uv_read_start(stream_of(connection), lend_input, on_read);
    /* Not at once: libuv would call us again for each write that succeeds, and starve the rest. */
    grpc_connection_wake(connection);
}

/* One write at a time, so the frames for a slow reader wait in nghttp2, under flow control. */
static bool send_frames(struct grpc_connection *connection)
{
    const struct grpc_limits *limits = &connection->server->settings.budget->limits;
    struct buffer *output = &connection->output;
    const uint8_t *frame;
    ssize_t size = 0;

    if (output->size > 0)
        return true;
    while (output->size < WRITE_BYTES &&
           (size = nghttp2_session_mem_send(connection->session, &frame)) > 0)
        buffer_append(output, frame, (size_t)size);
    if (size < 0 || output->failed || connection->broken)
        return false;
    if (output->size == 0)
        return true;

    uv_buf_t bytes = uv_buf_init(output->data, (unsigned)output->size);
    if (uv_write(&connection->write, stream_of(connection), &bytes, 1, on_written) != 0)
        return false;
    connection->write_deadline =
        grpc_now(connection->server) + clock_milliseconds(limits->transfer_seconds);
    /* A client that does not read may not go on causing frames. */
    if (uv_stream_get_write_queue_size(stream_of(connection)) > 0)
        uv_read_stop(stream_of(connection));
    return true;
}

static uint64_t idle_deadline(const struct grpc_connection *connection)
{
    const struct grpc_limits *limits = &connection->server->settings.budget->limits;

    if (connection->going_away || !list_is_empty(&connection->calls))
        return CLOCK_NEVER;
    return connection->idle_since + clock_milliseconds(limits->idle_seconds);
}

/* When to close it, whatever is left. */
static uint64_t last_deadline(const struct grpc_connection *connection)
{
    if (connection->linger_deadline)
        return connection->linger_deadline;
    return clock_earliest(connection->output.size > 0 ? connection->write_deadline : CLOCK_NEVER,
                          connection->server->drain_deadline + LINGER_MS);
}

static bool linger_if_done(struct grpc_connection *connection)
{
    if (connection->output.size > 0 || nghttp2_session_want_read(connection->session) ||
        nghttp2_session_want_write(connection->session))
        return true;
    connection->linger_deadline = grpc_now(connection->server) + LINGER_MS;
    return uv_shutdown(&connection->shutdown, stream_of(connection), NULL) == 0;
}

static void on_timer(uv_timer_t *timer)
{
    advance(timer->data);
}

static void advance(struct grpc_connection *connection)
{
    uint64_t now = grpc_now(connection->server);
    uint64_t next = CLOCK_NEVER;
    bool ok = true;

    uv_idle_stop(&connection->pump);
    if (!connection->linger_deadline) {
        if (connection->server->stopping || now >= idle_deadline(connection))
            grpc_session_go_away(connection);
        list_for_each (node, &connection->calls) {
            uint64_t due = grpc_call_advance(CONTAINER_OF(node, struct grpc_call, link));

            next = clock_earliest(next, due);
        }
        ok = send_frames(connection) && linger_if_done(connection);
        next = clock_earliest(next, idle_deadline(connection));
    }
    if (!ok || now >= last_deadline(connection)) {
        grpc_connection_close(connection);
        return;
    }
    next = clock_earliest(next, last_deadline(connection));
    /* Never zero: before libuv 1.45, a timer that keeps restarting at zero starves all I/O. */
    uv_timer_start(&connection->timer, on_timer, next > now ? next - now : 1, 0);
}

void grpc_connection_start(struct grpc_connection *connection)
{
    if (grpc_session_open(connection) &&
        uv_read_start(stream_of(connection), lend_input, on_read) == 0)
        advance(connection);
    else
        grpc_connection_close(connection);
}
