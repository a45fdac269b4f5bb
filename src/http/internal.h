/*
 * The three objects of this folder. A server has connections; a connection has at most one request;
 * a request lives until both its connection and its route are done with it.
 *
 *   server.c       accepts, runs libmicrohttpd, stops
 *   callbacks.c    libmicrohttpd's callbacks: admits a request, reads it, serves it
 *   connection.c   deadlines, clients that leave, closing without a reset
 *   request.c      the bytes held, the answer, the log line
 *   body.c         gzip and forms
 */
#pragma once

#include "reply.h"
#include "syzencoder/base/clock.h"
#include "syzencoder/base/list.h"
#include "syzencoder/base/listener.h"

#include <stdatomic.h>

#define HTTP_CLIENT_LEFT "the client closed the connection before the reply"

struct http_server {
    uv_loop_t *loop;
    struct http_settings settings;
    struct listener listener;
    struct MHD_Daemon *mhd;

    uv_poll_t arrivals; /* the listener */
    uv_timer_t backoff; /* runs while accepting fails */
    uv_poll_t traffic;  /* libmicrohttpd's epoll descriptor */
    uv_idle_t pump;     /* active while there is work that no descriptor will announce */
    int open_handles;

    struct list connections;
    size_t connection_count;
    size_t counted_connections;
    size_t request_count;
    size_t spare_connections;           /* accepted past the limit in order to be told so */
    uint64_t crowded_since, crowded_at; /* when clients first and last waited for lack of room */
    atomic_size_t buffered_bytes;
    atomic_size_t reserved_bytes; /* for replies that are still being made */
    uint64_t refused_peers;
    uint64_t next_id;

    bool stopping;
    uint64_t drain_deadline; /* by uv_now() */
    void (*stopped)(void *context);
};

enum http_phase {
    HTTP_IDLE,
    HTTP_HEADERS, /* the request line is in */
    HTTP_BODY,
    HTTP_WORKING, /* suspended until the route answers */
    HTTP_REPLYING,
    HTTP_REFUSED,   /* we wrote the reply ourselves, and libmicrohttpd still has the socket */
    HTTP_LINGERING, /* it has closed its copy, and the client may still be sending */
    HTTP_CLOSING,
};

struct http_connection {
    struct list link;
    struct http_server *server;
    struct MHD_Connection *mhd; /* NULL while lingering */
    struct http_request *request;
    int fd;
    uv_poll_t poll;
    uv_timer_t timer;
    enum http_phase phase;
    uint64_t since;    /* when the phase began, by uv_now() */
    uint64_t heard;    /* when bytes last came, while lingering */
    uint64_t probe_at; /* when to ask again whether a client that sends no more is there */
    bool counted;      /* it is within the connection limit */
    bool half_closed;  /* the client shut down its side, or left, during the work */
    bool cut_short;    /* it was answered before all of its request was read */
};

struct http_request {
    struct http_server *server;
    struct http_connection *connection; /* NULL once the request has ended there */
    const struct http_route *route;
    struct ip_address peer;
    char method[16];
    struct http_target target;
    struct buffer body;
    enum http_body_type body_type;
    bool gzipped;
    char if_none_match[256]; /* cut to fit, which at worst sends what the client has */
    double started;
    size_t held_bytes;     /* its share of the server's `buffered_bytes` */
    size_t reserved_bytes; /* and of its `reserved_bytes` */

    struct http_reply reply;
    struct error error; /* what the reply reports, or why it was given up on */

    bool with_route;
    bool abandoned;
    void (*abandon)(void *data);
    void *abandon_data;
};

/* Runs libmicrohttpd soon, outside any callback, then sees whether to accept more or to finish. */
void http_server_wake(struct http_server *server);

/* Sends `err` on a socket for which not even a request could be made. */
void http_server_refuse(struct http_server *server, int fd, const struct error *err);

void http_server_next_id(struct http_server *server, char out[HTTP_ID_SIZE]);

struct MHD_Daemon *http_callbacks_start(struct http_server *server);

/* Owns `fd` only if `mhd` is NULL. http_connection_enter() must follow. */
struct http_connection *http_connection_new(struct http_server *server, struct MHD_Connection *mhd,
                                            int fd, struct error *err);

/* Counts the connection against the limit, if there is room. */
bool http_connection_count_in(struct http_connection *connection);

/* Starts the phase's deadline. */
void http_connection_enter(struct http_connection *connection, enum http_phase phase);

/* Shortens the deadline to suit a server that is stopping. */
void http_connection_drain(struct http_connection *connection);

/* Answers with `err` wherever the request has got to, and ends the connection. */
void http_connection_refuse(struct http_connection *connection, const struct error *err);

/* Sends the answer of a suspended connection. */
void http_connection_resume(struct http_connection *connection);

/* Ends the connection to make room for another, unless the client has been heard. */
bool http_connection_evict(struct http_connection *connection);

/* To be called just before libmicrohttpd closes the socket. */
void http_connection_closed(struct http_connection *connection);

/* Whether the client has closed its side. */
bool http_connection_hung_up(const struct http_connection *connection);

struct http_request *http_request_new(struct http_connection *connection, const char *target,
                                      struct error *err);

size_t http_request_body_limit(const struct http_request *request);

/* Whether the route's limit and the server's both leave room for `size` more bytes of body. */
bool http_request_expect(const struct http_request *request, size_t size, struct error *err);

bool http_request_append(struct http_request *request, const char *bytes, size_t size,
                         struct error *err);

void http_request_set_error(struct http_request *request, const struct error *err);

/* Answers with `err` in the route's place, and tells the route. */
void http_request_abandon(struct http_request *request, const struct error *err);

/* Reports the request and takes it off its connection. `failure` is NULL if the reply went out. */
void http_request_end(struct http_request *request, const struct error *failure);
