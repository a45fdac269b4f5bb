/*
 * A gRPC server on a libuv loop, over HTTP/2 without TLS. Messages are bytes to it. Every function
 * and callback runs on the loop's thread.
 */
#pragma once

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/network.h"

#include <uv.h>

struct grpc_server;
struct grpc_call;

/* Those that the server sends, with the protocol's numbers. */
enum grpc_status {
    GRPC_OK = 0,
    GRPC_CANCELLED = 1,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_NOT_FOUND = 5,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
    GRPC_STATUS_COUNT
};

/* Indexed by status; NULL for the numbers between. */
extern const char *const grpc_status_names[GRPC_STATUS_COUNT];

struct grpc_method {
    const char *path; /* "/PACKAGE.SERVICE/METHOD" */
    bool streaming; /* any number of messages come, and each is answered before the next is read */
    size_t message_bytes;
    /* Called for each message. It leads, now or later, to one grpc_reply() or grpc_fail(). */
    void (*serve)(struct grpc_call *call, void *context);
    double work_seconds; /* from a message's end to its answer; 0 for no deadline */
};

struct grpc_limits {
    size_t connections;      /* past it, calls fail */
    size_t calls;            /* likewise */
    size_t buffered_bytes;   /* a large message is refused while other calls hold more */
    double idle_seconds;     /* for a connection with no call */
    double transfer_seconds; /* to send a call's headers or next message, and to take a reply */
};

/* Several servers may count against one of these. Its owner sets only the limits. */
struct grpc_budget {
    struct grpc_limits limits;
    size_t connections;
    size_t calls;
    size_t buffered_bytes;
    uint64_t refused_peers; /* so far, for being outside `networks` */
};

/* A call that has ended. */
struct grpc_outcome {
    const struct grpc_method *method; /* NULL if none matched */
    enum grpc_status status;          /* GRPC_CANCELLED if the client left first */
    const char *message;
    double seconds;
    bool unanswered; /* a message had begun to come, and got no reply */
};

/* What the pointers here point to must outlive the server. */
struct grpc_settings {
    struct ip_address host;
    unsigned port;                   /* 0 for any */
    const struct networks *networks; /* connections from elsewhere are closed; may be NULL */
    struct grpc_budget *budget;
    const struct grpc_method *methods;
    size_t method_count;
    void (*observe)(const struct grpc_outcome *outcome, void *context); /* may be NULL */
    void *context;
};

struct grpc_server *grpc_server_start(uv_loop_t *loop, const struct grpc_settings *settings,
                                      struct error *err);

unsigned grpc_server_port(const struct grpc_server *server);

/*
 * Closes the port, and lets the messages that have begun be answered. Calls left after
 * `drain_seconds` are abandoned. When all are answered the server frees itself, then calls
 * `stopped` with the settings' context. Calling it again before that brings the deadline forward.
 */
void grpc_server_stop(struct grpc_server *server, double drain_seconds,
                      void (*stopped)(void *context));

/* Any thread may read it, from `serve` until the answer, whatever the client does. */
const struct buffer *grpc_call_message(const struct grpc_call *call);

/*
 * Has `abandon` run once if the answer stops being wanted: the client left, or a deadline passed.
 * The method must still reply or fail, and may do so from within `abandon`. Ask from within
 * `serve`.
 */
void grpc_on_abandon(struct grpc_call *call, void (*abandon)(void *data), void *data);

/* Takes the bytes of `message` and leaves it empty. A failed buffer fails the call. */
void grpc_reply(struct grpc_call *call, struct buffer *message);

/* Ends the call with the status for the error's kind. */
void grpc_fail(struct grpc_call *call, const struct error *err);
