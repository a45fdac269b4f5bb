/*
 * An HTTP server on a libuv loop: connections, limits, deadlines, keys and routing. Every function
 * and callback runs on the loop's thread.
 */
#pragma once

#include "syzencoder/base/listener.h"
#include "syzencoder/http/request.h"

#include <uv.h>

struct http_server;

enum http_access {
    HTTP_ACCESS_OPEN,
    HTTP_ACCESS_USER,  /* the API key or the admin key, when there is an API key */
    HTTP_ACCESS_ADMIN, /* the admin key; forbidden when there is none */
};

/* Writes an error as another server's clients expect it. Returns `status`, or one in its place. */
typedef unsigned http_error_writer(struct buffer *body, const struct error *err, unsigned status);

struct http_route {
    const char *method;
    const char *path; /* a segment in braces, as in "/things/{name}", matches any one */
    enum http_access access;
    bool upload; /* its body is held to `upload_bytes` in place of `body_bytes` */
    bool greedy; /* its braces match all the rest of the path, slashes included */
    /* Called once the body is in. It leads, now or later, to one http_reply() or http_fail(). */
    void (*serve)(struct http_request *request, void *context);
    const void *data;               /* for `serve`, through http_request_route() */
    http_error_writer *write_error; /* NULL for that of the settings */
};

struct http_limits {
    size_t body_bytes;
    size_t upload_bytes;
    size_t buffered_bytes; /* bodies and unsent replies, over all connections */
    size_t connections;    /* past it, all but open routes get a 429 */
    double header_seconds; /* to send the headers; also how long a connection may stay idle */
    double body_seconds;   /* to send a body, and to take a reply */
    double work_seconds;   /* from the body's end to the reply; 0 for no deadline */
};

/* A request that has ended. */
struct http_outcome {
    const struct http_route *route; /* NULL if none matched */
    unsigned status;                /* 499 if the client left first */
    double seconds;
};

/* What the pointers here point to must outlive the server. */
struct http_settings {
    const char *listen; /* HOST:PORT or unix:PATH */
    int inherited_fd;   /* a listening socket to take over in place of `listen`, or -1 */
    const char *api_key;
    const char *admin_key;
    bool allow_anonymous;      /* listen beyond loopback with no API key */
    const char *allowed_hosts; /* comma-separated names that a loopback server also answers to */
    const struct networks *networks; /* connections from elsewhere are closed; may be NULL */
    http_error_writer *write_error;  /* NULL for OpenAI's form */
    struct http_limits limits;
    const struct http_route *routes;
    size_t route_count;
    void (*observe)(const struct http_outcome *outcome, void *context); /* may be NULL */
    void *context;
};

struct http_load {
    size_t connections;
    size_t buffered_bytes;
    uint64_t refused_peers; /* so far, for being outside `networks` */
};

/* Whether the address and the keys would be accepted. The address may be in use. */
bool http_settings_check(const struct http_settings *settings, struct error *err);

/* After a failure, run the loop once more to close what was opened. */
struct http_server *http_server_start(uv_loop_t *loop, const struct http_settings *settings,
                                      struct error *err);

/* Its address has the real port, where 0 was asked for. */
const struct listener *http_server_listener(const struct http_server *server);

struct http_load http_server_load(const struct http_server *server);

/*
 * Stops accepting and lets accepted requests finish. Those left after `drain_seconds` are abandoned
 * and get a 503. When every request has been answered the server frees itself, then calls `stopped`
 * with the settings' context. Calling it again before that brings the deadline forward.
 */
void http_server_stop(struct http_server *server, double drain_seconds,
                      void (*stopped)(void *context));
