#include "internal.h"

#include "syzencoder/base/listener.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>

enum {
    /* Accepted past the limit so that their calls can fail at once. Any more are closed. */
    SPARE_CONNECTIONS = 64,
    BACKOFF_MS = 250,
};

unsigned grpc_server_port(const struct grpc_server *server)
{
    return server->settings.port;
}

void grpc_server_drop(struct grpc_server *server)
{
    void (*stopped)(void *context) = server->stopped;
    void *context = server->settings.context;

    if (--server->holders > 0)
        return;
    free(server);
    if (stopped)
        stopped(context);
}

static bool admits(const struct grpc_server *server, const struct grpc_connection *connection)
{
    struct grpc_budget *budget = server->settings.budget;
    struct sockaddr_storage peer;

    if (uv_tcp_getpeername(&connection->socket, (struct sockaddr *)&peer, &(int){sizeof peer}) != 0)
        return false;
    if (networks_admit(server->settings.networks, (struct sockaddr *)&peer))
        return budget->connections <= budget->limits.connections + SPARE_CONNECTIONS;
    budget->refused_peers++;
    return false;
}

static void on_backoff_end(uv_timer_t *timer);

/* libuv holds one accepted socket for us, and accepts no other until we take it. */
static void take_arrival(struct grpc_server *server)
{
    struct error err;
    struct grpc_connection *connection = grpc_connection_new(server, &err);

    if (!connection) {
        log_error("cannot take a connection: %s", err.message);
        uv_timer_start(&server->backoff, on_backoff_end, BACKOFF_MS, 0);
    } else if (uv_accept((uv_stream_t *)&server->socket, (uv_stream_t *)&connection->socket) == 0 &&
               admits(server, connection)) {
        uv_tcp_nodelay(&connection->socket, true);
        grpc_connection_start(connection);
    } else {
        grpc_connection_close(connection);
    }
}

static void on_backoff_end(uv_timer_t *timer)
{
    take_arrival(timer->data);
}

static void on_arrival(uv_stream_t *socket, int status)
{
    if (status == 0)
        take_arrival(socket->data);
    else
        log_warning("cannot accept a connection: %s", uv_strerror(status));
}

static bool start_listening(struct grpc_server *server, struct error *err)
{
    struct listener listener;
    char address[ENDPOINT_SIZE];

    ip_endpoint_format(address, &server->settings.host, server->settings.port);
    if (!listener_bind(&listener, address, err)) {
        listener_close(&listener);
        return false;
    }
    server->settings.port = listener.port;

    int code = uv_tcp_open(&server->socket, listener.fd);
    if (code == 0)
        code = uv_listen((uv_stream_t *)&server->socket, SOMAXCONN, on_arrival);
    else
        listener_close(&listener);
    return code == 0 ||
           error_set(err, ERROR_SYSTEM, "cannot listen on %s: %s", address, uv_strerror(code));
}

struct grpc_server *grpc_server_start(uv_loop_t *loop, const struct grpc_settings *settings,
                                      struct error *err)
{
    struct grpc_server *server = memory_new(1, sizeof *server, err);

    if (!server)
        return NULL;
    server->settings = *settings;
    server->drain_deadline = CLOCK_NEVER;
    list_init(&server->connections);
    uv_tcp_init(loop, &server->socket);
    uv_timer_init(loop, &server->backoff);
    server->socket.data = server->backoff.data = server;
    server->holders = 2;

    if (start_listening(server, err))
        return server;
    grpc_server_stop(server, 0, NULL);
    return NULL;
}

static void on_handle_closed(uv_handle_t *handle)
{
    grpc_server_drop(handle->data);
}

void grpc_server_stop(struct grpc_server *server, double drain_seconds,
                      void (*stopped)(void *context))
{
    uint64_t deadline = grpc_now(server) + clock_milliseconds(drain_seconds);

    server->stopped = stopped;
    server->drain_deadline = clock_earliest(server->drain_deadline, deadline);
    if (!server->stopping) {
        server->stopping = true;
        uv_close((uv_handle_t *)&server->socket, on_handle_closed);
        uv_close((uv_handle_t *)&server->backoff, on_handle_closed);
    }
    list_for_each (node, &server->connections)
        grpc_connection_wake(CONTAINER_OF(node, struct grpc_connection, link));
}
