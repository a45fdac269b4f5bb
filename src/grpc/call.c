#include "internal.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Messages up to this size are always taken, so that large ones cannot shut them out. */
#define SMALL_MESSAGE_BYTES (64 * KIB)

#define STOPPING "the server is stopping"

const char *const grpc_status_names[GRPC_STATUS_COUNT] = {
    [GRPC_OK] = "OK",
    [GRPC_CANCELLED] = "CANCELLED",
    [GRPC_INVALID_ARGUMENT] = "INVALID_ARGUMENT",
    [GRPC_DEADLINE_EXCEEDED] = "DEADLINE_EXCEEDED",
    [GRPC_NOT_FOUND] = "NOT_FOUND",
    [GRPC_RESOURCE_EXHAUSTED] = "RESOURCE_EXHAUSTED",
    [GRPC_UNIMPLEMENTED] = "UNIMPLEMENTED",
    [GRPC_INTERNAL] = "INTERNAL",
    [GRPC_UNAVAILABLE] = "UNAVAILABLE",
};

/* For any other kind it is GRPC_INTERNAL. */
static const enum grpc_status error_statuses[] = {
    [ERROR_INVALID] = GRPC_INVALID_ARGUMENT,     [ERROR_NOT_FOUND] = GRPC_NOT_FOUND,
    [ERROR_TOO_LARGE] = GRPC_RESOURCE_EXHAUSTED, [ERROR_BUSY] = GRPC_RESOURCE_EXHAUSTED,
    [ERROR_UNAVAILABLE] = GRPC_UNAVAILABLE,      [ERROR_CANCELLED] = GRPC_CANCELLED,
};

static struct grpc_budget *budget_of(const struct grpc_call *call)
{
    return call->server->settings.budget;
}

static void enter(struct grpc_call *call, enum grpc_phase phase)
{
    call->phase = phase;
    call->since = grpc_now(call->server);
}

struct grpc_call *grpc_call_new(struct grpc_connection *connection, int32_t stream,
                                struct error *err)
{
    struct grpc_call *call = memory_new(1, sizeof *call, err);

    if (!call)
        return NULL;
    call->server = connection->server;
    call->connection = connection;
    call->stream = stream;
    call->deadline = CLOCK_NEVER;
    call->started = clock_seconds();
    enter(call, GRPC_HEADERS);
    list_append(&connection->calls, &call->link);
    call->server->holders++;
    return call;
}

/* Brings the budget up to date with what the call holds now. */
static void recount_bytes(struct grpc_call *call)
{
    budget_of(call)->buffered_bytes -= call->held_bytes;
    call->held_bytes = call->input.size + call->message.size + call->reply.size;
    budget_of(call)->buffered_bytes += call->held_bytes;
}

static void free_if_unused(struct grpc_call *call)
{
    struct grpc_server *server = call->server;

    if (call->connection || call->with_method)
        return;
    budget_of(call)->buffered_bytes -= call->held_bytes;
    budget_of(call)->calls -= call->admitted;
    buffer_release(&call->input);
    buffer_release(&call->message);
    buffer_release(&call->reply);
    free(call);
    grpc_server_drop(server);
}

static bool is_within_message(const struct grpc_call *call)
{
    return call->announced || call->input.size > 0;
}

/* Reports the call, and tells its method if that is still at work. */
static void conclude(struct grpc_call *call, enum grpc_status status, const char *message)
{
    const struct grpc_settings *settings = &call->server->settings;
    const struct grpc_outcome outcome = {call->method, status, message,
                                         clock_seconds() - call->started,
                                         is_within_message(call) || call->with_method};

    enter(call, GRPC_ENDED);
    log_debug("call %s %s %.1f ms%s%s", call->head.path, grpc_status_names[status],
              1e3 * outcome.seconds, message[0] ? ": " : "", message);
    if (settings->observe)
        settings->observe(&outcome, settings->context);
    if (call->abandon)
        call->abandon(call->abandon_data);
}

static void end(struct grpc_call *call, enum grpc_status status, const char *message)
{
    grpc_session_send_status(call, status, message);
    conclude(call, status, message);
}

/* Ends the call, and returns false. */
PRINTF_LIKE(3)
static bool refuse(struct grpc_call *call, enum grpc_status status, const char *format, ...)
{
    char message[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    end(call, status, message);
    return false;
}

void grpc_call_detach(struct grpc_call *call)
{
    if (call->phase != GRPC_ENDED)
        conclude(call, GRPC_CANCELLED,
                 is_within_message(call) ? "the client left in the middle of a message"
                                         : "the client left");
    call->connection->idle_since = grpc_now(call->server);
    call->connection = NULL;
    list_remove(&call->link);
    free_if_unused(call);
}

static bool admit(struct grpc_call *call)
{
    const struct grpc_settings *settings = &call->server->settings;
    struct grpc_budget *budget = settings->budget;

    if (!call->head.post || !call->head.grpc_type)
        return refuse(call, GRPC_INVALID_ARGUMENT, "expected a POST of application/grpc");
    for (size_t i = 0; i < settings->method_count; i++)
        if (strcmp(settings->methods[i].path, call->head.path) == 0)
            call->method = &settings->methods[i];
    if (!call->method)
        return refuse(call, GRPC_UNIMPLEMENTED, "this port has no method %s", call->head.path);
    if (call->head.bad_timeout)
        return refuse(call, GRPC_INTERNAL, "grpc-timeout is not up to 8 digits and a unit");

    call->connection->surplus &= budget->connections > budget->limits.connections;
    if (call->connection->surplus)
        return refuse(call, GRPC_RESOURCE_EXHAUSTED,
                      "the server is at its limit of %zu connections", budget->limits.connections);
    if (budget->calls >= budget->limits.calls)
        return refuse(call, GRPC_RESOURCE_EXHAUSTED, "the server is at its limit of %zu calls",
                      budget->limits.calls);
    budget->calls++;
    call->admitted = true;
    enter(call, GRPC_RECEIVING);
    return true;
}

void grpc_call_receive(struct grpc_call *call, const void *bytes, size_t size)
{
    if (call->phase != GRPC_ENDED)
        buffer_append(&call->input, bytes, size);
    recount_bytes(call);
}

/* Little has to move, as the client gets credit for a large message only after this. */
static bool take_prefix(struct grpc_call *call)
{
    uint8_t *prefix = (uint8_t *)call->input.data;
    size_t size =
        (size_t)prefix[1] << 24 | (size_t)prefix[2] << 16 | (size_t)prefix[3] << 8 | prefix[4];

    if (prefix[0] == 1 && call->head.encoded)
        return refuse(call, GRPC_UNIMPLEMENTED, "compressed messages are not supported");
    if (prefix[0] != 0)
        return refuse(call, GRPC_INTERNAL, "a message has the flags %u, and no encoding for them",
                      prefix[0]);
    if (size > call->method->message_bytes)
        return refuse(call, GRPC_RESOURCE_EXHAUSTED,
                      "a message of %zu bytes is past the limit of %zu", size,
                      call->method->message_bytes);
    call->announced = true;
    call->message_size = size;
    memmove(prefix, prefix + GRPC_PREFIX_SIZE, call->input.size - GRPC_PREFIX_SIZE);
    buffer_truncate(&call->input, call->input.size - GRPC_PREFIX_SIZE);
    recount_bytes(call);
    return true;
}

/* Asked again as the message grows, so all calls together pass the limit by one message at most. */
static bool accept_input(struct grpc_call *call)
{
    const struct grpc_budget *budget = budget_of(call);

    if (call->input.failed)
        return refuse(call, GRPC_INTERNAL, "out of memory");
    if (!call->announced && call->input.size >= GRPC_PREFIX_SIZE && !take_prefix(call))
        return false;
    return call->message_size <= SMALL_MESSAGE_BYTES ||
           budget->buffered_bytes - call->held_bytes <= budget->limits.buffered_bytes ||
           refuse(call, GRPC_RESOURCE_EXHAUSTED,
                  "other calls fill the server's %zu bytes of buffers",
                  budget->limits.buffered_bytes);
}

/* The input becomes the message, so only what lies beyond that is copied. */
static void serve(struct grpc_call *call)
{
    size_t size = call->message_size;

    call->message = call->input;
    call->input = (struct buffer){0};
    if (call->message.size > size)
        buffer_append(&call->input, call->message.data + size, call->message.size - size);
    buffer_truncate(&call->message, size);
    call->announced = false;
    call->message_size = 0;
    enter(call, GRPC_WORKING);
    call->with_method = true;
    call->method->serve(call, call->server->settings.context);
}

static void read_message(struct grpc_call *call)
{
    if (!accept_input(call))
        return;

    bool whole = call->announced && call->input.size >= call->message_size;
    bool streaming = call->method->streaming;
    bool between_messages = streaming && !is_within_message(call);

    grpc_session_give_credit(call);
    if (whole && !streaming && call->input.size > call->message_size)
        end(call, GRPC_INTERNAL, "the method takes one message, and more came");
    else if (whole && (streaming || call->half_closed))
        serve(call);
    else if (call->half_closed && between_messages)
        end(call, GRPC_OK, "");
    else if (call->half_closed)
        end(call, GRPC_INTERNAL, "the stream ended without a whole message");
    else if (call->server->stopping && between_messages)
        end(call, GRPC_UNAVAILABLE, STOPPING);
}

/* Progress within a phase does not extend it, so a slow drip times out too. */
static uint64_t phase_deadline(const struct grpc_call *call)
{
    double seconds = call->phase == GRPC_WORKING ? call->method->work_seconds
                                                 : budget_of(call)->limits.transfer_seconds;

    return seconds > 0 ? call->since + clock_milliseconds(seconds) : CLOCK_NEVER;
}

uint64_t grpc_call_advance(struct grpc_call *call)
{
    uint64_t now = grpc_now(call->server);

    if (call->phase == GRPC_HEADERS && call->head.complete)
        admit(call);
    if (call->phase == GRPC_ENDED)
        return CLOCK_NEVER;

    if (now >= call->deadline)
        end(call, GRPC_DEADLINE_EXCEEDED, "the call's deadline has passed");
    else if (now >= call->server->drain_deadline)
        end(call, GRPC_UNAVAILABLE, STOPPING);
    else if (now >= phase_deadline(call))
        end(call, GRPC_DEADLINE_EXCEEDED,
            call->phase == GRPC_WORKING ? "the server is too busy to answer in time"
                                        : "the client is too slow");
    else if (call->phase == GRPC_RECEIVING)
        read_message(call);

    if (call->phase == GRPC_ENDED)
        return CLOCK_NEVER;
    return clock_earliest(clock_earliest(call->deadline, call->server->drain_deadline),
                          phase_deadline(call));
}

const struct buffer *grpc_call_message(const struct grpc_call *call)
{
    return &call->message;
}

void grpc_on_abandon(struct grpc_call *call, void (*abandon)(void *data), void *data)
{
    assert(call->phase == GRPC_WORKING);
    call->abandon = abandon;
    call->abandon_data = data;
}

/* Returns whether the answer is still wanted. If not, the call may be gone. */
static bool take_from_method(struct grpc_call *call)
{
    bool wanted = call->phase == GRPC_WORKING;

    assert(call->with_method);
    call->with_method = false;
    call->abandon = NULL;
    buffer_release(&call->message);
    recount_bytes(call);
    if (wanted)
        grpc_connection_wake(call->connection);
    else
        free_if_unused(call);
    return wanted;
}

void grpc_fail(struct grpc_call *call, const struct error *err)
{
    bool listed = err->kind < COUNT_OF(error_statuses) && error_statuses[err->kind] != GRPC_OK;

    if (take_from_method(call))
        end(call, listed ? error_statuses[err->kind] : GRPC_INTERNAL, err->message);
}

static void send_reply(struct grpc_call *call, const struct buffer *message)
{
    size_t size = message->size;
    const uint8_t prefix[GRPC_PREFIX_SIZE] = {0, size >> 24, size >> 16, size >> 8, size};

    buffer_append(&call->reply, prefix, sizeof prefix);
    buffer_append(&call->reply, message->data, size);
    if (message->failed || call->reply.failed) {
        buffer_release(&call->reply);
        end(call, GRPC_INTERNAL, "out of memory");
        return;
    }
    recount_bytes(call);
    enter(call, GRPC_REPLYING);
    grpc_session_send_reply(call);
}

void grpc_reply(struct grpc_call *call, struct buffer *message)
{
    if (take_from_method(call))
        send_reply(call, message);
    buffer_release(message);
}

void grpc_call_replied(struct grpc_call *call)
{
    if (call->phase != GRPC_REPLYING)
        return;
    buffer_release(&call->reply);
    call->reply_sent = 0;
    recount_bytes(call);
    if (call->method->streaming)
        enter(call, GRPC_RECEIVING);
    else
        end(call, GRPC_OK, "");
}
