/*
 * A server has connections, and a connection has calls. A call lives until both its stream and its
 * method are done with it.
 *
 *   server.c       accepts, stops
 *   connection.c   the socket and the timer
 *   session.c      nghttp2's callbacks, and the frames that we send
 *   call.c         messages, deadlines, the answer
 *
 * nghttp2's callbacks only take note of what came. Methods are served between its runs, from
 * grpc_call_advance(), so no answer can enter it a second time.
 */
#pragma once

#include "syzencoder/base/clock.h"
#include "syzencoder/base/list.h"
#include "syzencoder/grpc/server.h"

#include <nghttp2/nghttp2.h>

/* Before each message: whether it is compressed, then its size in four bytes, big-endian. */
enum { GRPC_PREFIX_SIZE = 5 };

struct grpc_server {
    struct grpc_settings settings;
    uv_tcp_t socket;
    uv_timer_t backoff; /* runs while there is no memory for a connection that waits */
    struct list connections;
    size_t holders; /* its handles, connections and calls */

    bool stopping;
    uint64_t drain_deadline; /* by uv_now(), as are all times here */
    void (*stopped)(void *context);

    char input[64 * KIB]; /* for one read of any connection */
};

struct grpc_connection {
    struct list link;
    struct grpc_server *server;
    nghttp2_session *session;
    struct list calls;

    uv_tcp_t socket;
    uv_timer_t timer;
    uv_idle_t pump; /* active while there is work that the socket will not announce */
    int open_handles;

    uv_write_t write;
    struct buffer output; /* not empty while `write` is under way */
    uv_shutdown_t shutdown;

    uint64_t idle_since;
    uint64_t write_deadline;
    uint64_t linger_deadline; /* 0 until our side is shut */
    bool surplus;             /* it came past the limit on connections */
    bool going_away;
    bool broken; /* nghttp2 refused a frame of ours, for want of memory */
};

enum grpc_phase {
    GRPC_HEADERS,
    GRPC_RECEIVING,
    GRPC_WORKING, /* the method has the message */
    GRPC_REPLYING,
    GRPC_ENDED,
};

/* What a call's headers have said. */
struct grpc_head {
    char path[128];
    bool post;
    bool grpc_type;
    bool encoded; /* its messages may be compressed */
    bool bad_timeout;
    bool complete;
};

struct grpc_call {
    struct list link;
    struct grpc_server *server;
    struct grpc_connection *connection; /* NULL once the stream has closed */
    int32_t stream;
    struct grpc_head head;
    const struct grpc_method *method;
    bool admitted; /* it counts in the budget's `calls` */

    enum grpc_phase phase;
    uint64_t since;    /* when the phase began */
    uint64_t deadline; /* the client's own */
    double started;

    /* What came, and the method does not have yet. The credit that we give bounds it. */
    struct buffer input;
    size_t message_size; /* as the next message's prefix said, or 0 */
    bool announced;      /* that prefix has been taken off `input` */
    bool half_closed;
    struct buffer message;

    struct buffer reply; /* with its prefix */
    size_t reply_sent;
    bool responding;   /* the response's headers have been submitted */
    size_t held_bytes; /* its share of the budget's `buffered_bytes` */

    bool with_method;
    void (*abandon)(void *data);
    void *abandon_data;
};

static inline uint64_t grpc_now(const struct grpc_server *server)
{
    return uv_now(server->socket.loop);
}

/* Undoes one `holders++`. The last frees the server. */
void grpc_server_drop(struct grpc_server *server);

/* Give its socket a descriptor, then start or close it. */
struct grpc_connection *grpc_connection_new(struct grpc_server *server, struct error *err);
void grpc_connection_start(struct grpc_connection *connection);
void grpc_connection_close(struct grpc_connection *connection);

/* Has its calls advanced and its frames sent soon, outside any callback. */
void grpc_connection_wake(struct grpc_connection *connection);

bool grpc_session_open(struct grpc_connection *connection);
void grpc_session_go_away(struct grpc_connection *connection);
void grpc_session_send_reply(struct grpc_call *call);
void grpc_session_send_status(struct grpc_call *call, enum grpc_status status, const char *message);

/* Lets the client send the rest of the announced message, and a little beyond. */
void grpc_session_give_credit(struct grpc_call *call);

struct grpc_call *grpc_call_new(struct grpc_connection *connection, int32_t stream,
                                struct error *err);
void grpc_call_receive(struct grpc_call *call, const void *bytes, size_t size);

/* Does whatever is due, and returns when to come back if nothing happens. */
uint64_t grpc_call_advance(struct grpc_call *call);

/* The last byte of the reply has gone to the connection. */
void grpc_call_replied(struct grpc_call *call);

/* The stream or its connection has closed. It may free the call. */
void grpc_call_detach(struct grpc_call *call);
