/*
 * The three objects of this folder. A server has connections; a connection has at most one request;
 * a request lives until both its connection and its route are done with it.
 *
 *   server.c       accepts, runs libmicrohttpd, stops
 *   callbacks.c    libmicrohttpd's callbacks: admits a request, reads it, serves it
 *   connection.c   deadlines, clients that leave, closing without a reset
 *   request.c      the bytes held, the answer, the log line
 *   target.c       the path and the query, and the route that they lead to
 *   guard.c        who may use the server
 *   body.c         gzip and forms
 *   reply.c        what goes back: status, headers and body
 */
#pragma once

#include "syzencoder/base/clock.h"
#include "syzencoder/base/list.h"
#include "syzencoder/http/form.h"
#include "syzencoder/http/server.h"

#include <microhttpd.h>
#include <stdatomic.h>

#define HTTP_CLIENT_LEFT "the client closed the connection before the reply"

enum { HTTP_ID_SIZE = 65, HTTP_ALLOW_SIZE = 64, HTTP_STATUS_CLIENT_LEFT = 499 };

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

/* From "/path?query" or "http://host/path?query". */
struct http_target {
    char host[256]; /* empty unless the target is a whole URL */
    char *path;     /* as sent; the same allocation goes on to hold the query */
    char *query;
};

struct http_header {
    const char *name;
    const char *value;
};

struct http_reply {
    unsigned status; /* 0 until there is an answer */
    char content_type[128];
    struct buffer body;
    char request_id[HTTP_ID_SIZE];
    char allow[HTTP_ALLOW_SIZE];
    char etag[HTTP_ID_SIZE];        /* with its quotes, or empty */
    struct http_header extra;       /* the route's own, if it has a name */
    size_t sent;                    /* bytes that went straight to the socket */
    bool headers_only;              /* the request was a HEAD */
    bool last;                      /* the connection closes after it */
    http_error_writer *write_error; /* as in the route, or else the settings */
};

struct http_request {
    struct http_server *server;
    struct http_connection *connection; /* NULL once the request has ended there */
    struct http_head head;
    char method[16];
    struct http_target target;
    struct buffer body;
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

/* Visits the fields of a query or a form, and decodes them in place. */
bool http_read_urlencoded(char *text, http_form_visitor *visit, void *data, struct error *err);

/* The path is for the caller to free. */
bool http_target_init(struct http_target *target, const char *text, struct error *err);

/* After ERROR_WRONG_METHOD, `allow` lists the methods that the path does take. */
const struct http_route *http_target_route(const struct http_target *target, const char *method,
                                           const struct http_settings *settings,
                                           char allow[HTTP_ALLOW_SIZE], struct error *err);

/* Gives a head that has its route a name and parameters, for the caller to free. Call it once. */
bool http_target_decode(struct http_target *target, struct http_head *head, struct error *err);

/* Refuses settings that would open the server to more people than was meant. */
bool http_guard_settings(const struct http_settings *settings, const struct listener *listener,
                         struct error *err);

/* Refuses what a browser sends on behalf of a foreign page. An absent header is NULL. */
bool http_guard_browser(const struct http_settings *settings, enum listener_scope scope,
                        const char *host, const char *origin, struct error *err);

bool http_guard_key(const struct http_settings *settings, enum http_access access,
                    const char *authorization, struct error *err);

unsigned http_status_of(enum error_kind kind);

/* Takes the bytes of `body` and leaves it empty. */
void http_reply_set(struct http_reply *reply, const char *content_type, struct buffer *body);

/* Cannot fail: without the memory to describe `err`, the reply says that memory ran out. */
void http_reply_set_error(struct http_reply *reply, const struct error *err);

/* Fails for want of memory. The body must stay as it is until the request has ended. */
bool http_reply_queue(const struct http_reply *reply, struct MHD_Connection *mhd);

/*
 * Sends one more of the bytes that every reply starts with, and returns whether any are left. The
 * rest of the reply must then go through http_reply_write_raw().
 */
bool http_reply_probe(struct http_reply *reply, int fd);

/*
 * Writes what is unsent straight to the socket, allocating nothing. This is for the moments when
 * libmicrohttpd takes no reply: in the middle of a body, and after a probe. Returns whether all has
 * gone out; if errno is EAGAIN, more may later.
 */
bool http_reply_write_raw(struct http_reply *reply, int fd);
