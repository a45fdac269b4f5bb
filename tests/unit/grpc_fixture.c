/*
 * The server that tests/blackbox/test_grpc_layer.py drives. Its limits are environment variables
 * (see main), and it prints its port once it listens. SIGTERM stops it; SIGINT stops it now;
 * SIGUSR1 answers the messages that it holds.
 */
#include "syzencoder/base/macros.h"
#include "syzencoder/grpc/server.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_HELD = 16 };

static struct grpc_server *server;
static struct grpc_budget budget;
static struct grpc_call *held[MOST_HELD];
static size_t held_count, abandoned_count;
static const int signal_numbers[] = {SIGTERM, SIGINT, SIGUSR1};
static uv_signal_t signals[COUNT_OF(signal_numbers)];

static void echo(struct grpc_call *call)
{
    const struct buffer *message = grpc_call_message(call);
    struct buffer reply = {0};

    buffer_append(&reply, message->data, message->size);
    grpc_reply(call, &reply);
}

static void count_abandoned(void *data)
{
    (void)data;
    abandoned_count++;
}

/* Does what the message says, or else sends it back. */
static void serve(struct grpc_call *call, void *context)
{
    const struct buffer *message = grpc_call_message(call);
    const char *text = message->data;
    struct buffer reply = {0};
    struct error err;

    (void)context;
    if (strncmp(text, "hold", 4) == 0 && held_count < MOST_HELD) {
        held[held_count++] = call;
        grpc_on_abandon(call, count_abandoned, NULL);
    } else if (strncmp(text, "fail", 4) == 0) {
        error_set(&err, ERROR_NOT_FOUND, "%s", text + 4);
        grpc_fail(call, &err);
    } else if (strcmp(text, "count") == 0) {
        buffer_printf(&reply, "held=%zu abandoned=%zu calls=%zu connections=%zu bytes=%zu",
                      held_count, abandoned_count, budget.calls - 1, budget.connections - 1,
                      budget.buffered_bytes - message->size);
        grpc_reply(call, &reply);
    } else {
        echo(call);
    }
}

static void close_signals(void *context)
{
    sigset_t all;

    (void)context;
    /* Closing restores the default, and a late signal must not spoil the exit status. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        uv_close((uv_handle_t *)&signals[i], NULL);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)handle;
    if (number != SIGUSR1)
        grpc_server_stop(server, number == SIGTERM ? 1e6 : 0, close_signals);
    while (number == SIGUSR1 && held_count > 0)
        echo(held[--held_count]);
}

static double setting(const char *name, double fallback)
{
    const char *text = getenv(name);

    return text ? strtod(text, NULL) : fallback;
}

int main(void)
{
    static const struct grpc_method methods[] = {
        {"/test.Test/One", .message_bytes = 4 * MIB, .serve = serve},
        {"/test.Test/Many", .streaming = true, .message_bytes = 4 * MIB, .serve = serve},
    };
    struct grpc_settings settings = {
        .budget = &budget, .methods = methods, .method_count = COUNT_OF(methods)};
    uv_loop_t *loop = uv_default_loop();
    struct error err;

    budget.limits = (struct grpc_limits){
        .connections = (size_t)setting("CONNECTIONS", 100),
        .calls = (size_t)setting("CALLS", 1000),
        .buffered_bytes = (size_t)setting("BUFFERED_BYTES", 1e9),
        .idle_seconds = setting("IDLE_SECONDS", 1e6),
        .transfer_seconds = setting("TRANSFER_SECONDS", 1e6),
    };
    signal(SIGPIPE, SIG_IGN);
    if (!ip_address_parse(&settings.host, "127.0.0.1", &err) ||
        !(server = grpc_server_start(loop, &settings, &err))) {
        fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        uv_signal_init(loop, &signals[i]);
        uv_signal_start(&signals[i], on_signal, signal_numbers[i]);
    }
    printf("%u\n", grpc_server_port(server));
    fflush(stdout);
    uv_run(loop, UV_RUN_DEFAULT);
    return uv_loop_close(loop) != 0 || budget.calls || budget.connections || budget.buffered_bytes;
}
