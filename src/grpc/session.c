#include "internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CONTENT_TYPE "application/grpc"

enum {
    /* A client holds further calls back, where ours past the budget fail. */
    STREAMS_PER_CONNECTION = 256,
    /* What a client may send beyond the message that we have agreed to take. It bounds memory. */
    SPARE_WINDOW = NGHTTP2_INITIAL_WINDOW_SIZE,
    /* The bytes in flight, for a large message: enough for 80 MB/s over a round trip of 200 ms. */
    WIDEST_WINDOW = 16 << 20,
    RESPONSE_FIELDS = 3,
};

static struct grpc_call *call_on(nghttp2_session *session, int32_t stream)
{
    return nghttp2_session_get_stream_user_data(session, stream);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *connection)
{
    struct error err;

    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;

    struct grpc_call *call = grpc_call_new(connection, frame->hd.stream_id, &err);
    if (!call)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    return nghttp2_session_set_stream_user_data(session, call->stream, call);
}

/* "+proto" and parameters may follow, but "application/grpc-web" is another protocol. */
static bool is_grpc_type(const char *type)
{
    size_t length = strlen(CONTENT_TYPE);

    return strcspn(type, "+;") == length && strncasecmp(type, CONTENT_TYPE, length) == 0;
}

/* Up to eight digits, and a letter for the unit. */
static bool read_timeout(struct grpc_call *call, const char *text)
{
    static const char units[] = "HMSmun";
    static const double unit_seconds[] = {3600, 60, 1, 1e-3, 1e-6, 1e-9};
    size_t digits = strspn(text, "0123456789");
    const char *unit = strlen(text) == digits + 1 ? strchr(units, text[digits]) : NULL;

    if (digits < 1 || digits > 8 || !unit)
        return false;

    double seconds = (double)strtoul(text, NULL, 10) * unit_seconds[unit - units];
    call->deadline = call->since + clock_milliseconds(seconds);
    return true;
}

/* nghttp2 ends both strings with NUL, and has checked that they hold no other. */
static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *raw_name,
                     size_t name_size, const uint8_t *raw_value, size_t value_size, uint8_t flags,
                     void *connection)
{
    struct grpc_call *call = call_on(session, frame->hd.stream_id);
    const char *name = (const char *)raw_name;
    const char *value = (const char *)raw_value;

    (void)name_size, (void)value_size, (void)flags, (void)connection;
    if (!call || call->head.complete)
        return 0;
    if (strcmp(name, ":path") == 0)
        snprintf(call->head.path, sizeof call->head.path, "%s", value);
    else if (strcmp(name, ":method") == 0)
        call->head.post = strcmp(value, "POST") == 0;
    else if (strcmp(name, "content-type") == 0)
        call->head.grpc_type = is_grpc_type(value);
    else if (strcmp(name, "grpc-encoding") == 0)
        call->head.encoded = strcmp(value, "identity") != 0;
    else if (strcmp(name, "grpc-timeout") == 0)
        call->head.bad_timeout |= !read_timeout(call, value);
    return 0;
}

/* The connection's credit goes back at once, so that a call that waits holds up no other. */
static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                   size_t size, void *connection)
{
    struct grpc_call *call = call_on(session, stream);

    (void)flags, (void)connection;
    if (call)
        grpc_call_receive(call, bytes, size);
    return nghttp2_session_consume_connection(session, size) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static bool ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *connection)
{
    struct grpc_call *call = call_on(session, frame->hd.stream_id);

    (void)connection;
    if (call) {
        call->head.complete |= frame->hd.type == NGHTTP2_HEADERS;
        call->half_closed |= ends_stream(frame);
    }
    return 0;
}

static void check_submitted(struct grpc_connection *connection, int code)
{
    connection->broken |= nghttp2_is_fatal(code);
}

static void reset_stream(struct grpc_call *call, uint32_t code)
{
    check_submitted(call->connection,
                    nghttp2_submit_rst_stream(call->connection->session, NGHTTP2_FLAG_NONE,
                                              call->stream, code));
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *connection)
{
    struct grpc_call *call = call_on(session, frame->hd.stream_id);

    (void)connection;
    if (call && frame->hd.type == NGHTTP2_DATA && call->reply_sent == call->reply.size)
        grpc_call_replied(call);
    /* The status is out, so what the client has still to send is of no use. */
    else if (call && ends_stream(frame) && !call->half_closed)
        reset_stream(call, NGHTTP2_NO_ERROR);
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t stream, uint32_t code,
                            void *connection)
{
    struct grpc_call *call = call_on(session, stream);

    (void)code, (void)connection;
    if (call) {
        nghttp2_session_set_stream_user_data(session, stream, NULL);
        grpc_call_detach(call);
    }
    return 0;
}

static bool create_session(struct grpc_connection *connection)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    nghttp2_session *session;
    bool ok = nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0;

    if (ok) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
        nghttp2_option_set_no_auto_window_update(options, true);
        nghttp2_option_set_no_closed_streams(options, true);
        ok = nghttp2_session_server_new2(&session, callbacks, connection, options) == 0;
    }
    if (ok)
        connection->session = session;
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    return ok;
}

bool grpc_session_open(struct grpc_connection *connection)
{
    const nghttp2_settings_entry streams = {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS,
                                            STREAMS_PER_CONNECTION};

    return create_session(connection) &&
           nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, &streams, 1) == 0 &&
           nghttp2_session_set_local_window_size(connection->session, NGHTTP2_FLAG_NONE, 0,
                                                 WIDEST_WINDOW) == 0;
}

/* It names the last call that we took, and a client sends any later one again elsewhere. */
void grpc_session_go_away(struct grpc_connection *connection)
{
    nghttp2_session *session = connection->session;
    int32_t last = nghttp2_session_get_last_proc_stream_id(session);

    if (!connection->going_away)
        check_submitted(connection, nghttp2_submit_goaway(session, NGHTTP2_FLAG_NONE, last,
                                                          NGHTTP2_NO_ERROR, NULL, 0));
    connection->going_away = true;
}

void grpc_session_give_credit(struct grpc_call *call)
{
    nghttp2_session *session = call->connection->session;
    size_t end = min_size(call->message_size, call->input.size + WIDEST_WINDOW) + SPARE_WINDOW;
    int32_t window = (int32_t)((ptrdiff_t)end - (ptrdiff_t)call->input.size);
    int32_t more = window - nghttp2_session_get_stream_local_window_size(session, call->stream);

    if (more >= SPARE_WINDOW / 2 && !call->half_closed)
        check_submitted(call->connection, nghttp2_submit_window_update(session, NGHTTP2_FLAG_NONE,
                                                                       call->stream, more));
}

static nghttp2_nv field(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

/* What is not gRPC gets an HTTP error, as other clients would take a 200 for success. */
static void list_response_fields(nghttp2_nv out[RESPONSE_FIELDS], const struct grpc_head *head)
{
    out[0] = field(":status", !head->post ? "405" : !head->grpc_type ? "415" : "200");
    out[1] = field("content-type", CONTENT_TYPE);
    out[2] = field("grpc-accept-encoding", "identity");
}

static ssize_t read_reply(nghttp2_session *session, int32_t stream, uint8_t *out, size_t room,
                          uint32_t *flags, nghttp2_data_source *source, void *connection)
{
    struct grpc_call *call = source->ptr;
    size_t size = min_size(room, call->reply.size - call->reply_sent);

    (void)session, (void)stream, (void)connection;
    memcpy(out, call->reply.data + call->reply_sent, size);
    call->reply_sent += size;
    if (call->reply_sent == call->reply.size)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)size;
}

void grpc_session_send_reply(struct grpc_call *call)
{
    nghttp2_session *session = call->connection->session;
    const nghttp2_data_provider provider = {.source.ptr = call, .read_callback = read_reply};
    nghttp2_nv fields[RESPONSE_FIELDS];

    list_response_fields(fields, &call->head);
    if (!call->responding)
        check_submitted(call->connection,
                        nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, call->stream, NULL,
                                               fields, RESPONSE_FIELDS, NULL));
    call->responding = true;
    check_submitted(call->connection,
                    nghttp2_submit_data(session, NGHTTP2_FLAG_NONE, call->stream, &provider));
}

/* A field's value may not start or end with a space, so those are escaped too. */
static void percent_encode(char *out, size_t capacity, const char *text)
{
    size_t used = 0;

    out[0] = '\0';
    for (const char *next = text; *next && used + sizeof "%00" <= capacity; next++) {
        unsigned char byte = (unsigned char)*next;
        bool plain =
            byte == ' ' ? next > text && next[1] : byte > ' ' && byte <= '~' && byte != '%';

        used += (size_t)sprintf(out + used, plain ? "%c" : "%%%02X", byte);
    }
}

/* With no reply before it, the status goes in the response's only block of headers. */
void grpc_session_send_status(struct grpc_call *call, enum grpc_status status, const char *message)
{
    nghttp2_nv fields[RESPONSE_FIELDS + 2];
    size_t count = call->responding ? 0 : RESPONSE_FIELDS;
    char number[12];
    char text[3 * sizeof((struct error){0}.message)];

    /* A status can neither precede the request's headers nor cut into a reply. */
    if (!call->head.complete || call->reply.size > 0) {
        reset_stream(call, NGHTTP2_CANCEL);
        return;
    }
    snprintf(number, sizeof number, "%d", (int)status);
    percent_encode(text, sizeof text, message);
    list_response_fields(fields, &call->head);
    fields[count++] = field("grpc-status", number);
    if (text[0])
        fields[count++] = field("grpc-message", text);
    check_submitted(call->connection,
                    nghttp2_submit_headers(call->connection->session, NGHTTP2_FLAG_END_STREAM,
                                           call->stream, NULL, fields, count, NULL));
}
