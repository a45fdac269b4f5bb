/*
 * A client's side of one gRPC connection, after HTTP/2's preface. The input's first byte is how
 * many bytes arrive at a time, and its second after how many of those the server is stopped.
 */
#include "../../src/grpc/internal.h"
#include "syzencoder/base/macros.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { MESSAGE_BYTES = 1000, MOST_CALLS = 4, TURNS = 3 };

struct trial {
    uv_loop_t loop;
    struct grpc_budget budget;
    struct grpc_server *server; /* NULL once it has stopped */
    struct grpc_call *held[MOST_CALLS];
    size_t held_count;
    int client;
};

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void echo(struct grpc_call *call)
{
    const struct buffer *message = grpc_call_message(call);
    struct buffer reply = {0};

    buffer_append(&reply, message->data, message->size);
    grpc_reply(call, &reply);
}

/* A message's first letter has it held, failed or sent back. */
static void serve(struct grpc_call *call, void *context)
{
    const struct buffer *message = grpc_call_message(call);
    const char *text = message->data;
    struct trial *trial = context;
    struct error err;

    require(message->size <= MESSAGE_BYTES && trial->held_count < MOST_CALLS);
    if (text[0] == 'h') {
        trial->held[trial->held_count++] = call;
    } else if (text[0] == 'f') {
        error_set(&err, ERROR_INVALID, "%s", text + 1);
        grpc_fail(call, &err);
    } else {
        echo(call);
    }
}

static void answer_held(struct trial *trial)
{
    while (trial->held_count > 0)
        echo(trial->held[--trial->held_count]);
}

static void on_stopped(void *trial)
{
    ((struct trial *)trial)->server = NULL;
}

static void connect_to_server(struct trial *trial)
{
    static const struct grpc_method methods[] = {
        {"/One", .message_bytes = MESSAGE_BYTES, .serve = serve},
        {"/Many", .streaming = true, .message_bytes = MESSAGE_BYTES, .serve = serve},
    };
    struct grpc_settings settings = {.budget = &trial->budget,
                                     .methods = methods,
                                     .method_count = COUNT_OF(methods),
                                     .context = trial};
    struct error err;
    int ends[2];

    require(ip_address_parse(&settings.host, "127.0.0.1", &err));
    trial->server = grpc_server_start(&trial->loop, &settings, &err);
    require(trial->server && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    trial->client = ends[0];

    struct grpc_connection *connection = grpc_connection_new(trial->server, &err);
    require(connection && uv_tcp_open(&connection->socket, ends[1]) == 0);
    grpc_connection_start(connection);
}

static void exchange(struct trial *trial, const void *bytes, size_t size)
{
    static char reply[64 * KIB];

    send(trial->client, bytes, size, 0);
    for (int turn = 0; turn < TURNS; turn++)
        uv_run(&trial->loop, UV_RUN_NOWAIT);
    recv(trial->client, reply, sizeof reply, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trial trial = {.budget.limits = {1, MOST_CALLS, MIB, 1e6, 1e6}};

    if (size < 2)
        return 0;
    signal(SIGPIPE, SIG_IGN);
    require(uv_loop_init(&trial.loop) == 0);
    connect_to_server(&trial);
    exchange(&trial, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN);
    for (size_t at = 2, slices = 1; at < size; at += data[0] + 1, slices++) {
        if (slices % 2 == 0)
            answer_held(&trial);
        exchange(&trial, data + at, min_size(data[0] + 1, size - at));
        if (slices == data[1])
            grpc_server_stop(trial.server, 1e6, on_stopped);
    }

    close(trial.client);
    if (trial.server)
        grpc_server_stop(trial.server, 0, on_stopped);
    answer_held(&trial);
    uv_run(&trial.loop, UV_RUN_DEFAULT);
    require(!trial.server && uv_loop_close(&trial.loop) == 0);
    require(trial.budget.connections + trial.budget.calls + trial.budget.buffered_bytes == 0);
    return 0;
}
