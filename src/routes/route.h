/* What a route is made of. Each is a file that defines a struct route, and a row in router.c. */
#pragma once

#include "syzencoder/routes/router.h"
#include "syzencoder/service/relay.h"
#include "syzencoder/wire/request.h"
#include "syzencoder/wire/result.h"

struct exchange;

struct route {
    /* A quick route has only these two, and answers on the loop's thread. */
    void (*serve)(struct router *router, struct http_request *request);
    bool while_loading; /* it is served even when the router has no service yet */

    /* Any other runs on libuv's pool. Most need only these two, and leave both functions NULL. */
    enum query_kind kind;
    uint64_t fields;
    bool uses_store; /* of learning. Few such run at once, so that a slow disk starves no others */

    /* Makes the query, or else writes the reply. The default is wire_read_query() of `kind`. */
    bool (*prepare)(struct exchange *exchange, struct error *err);
    /* Writes the reply from the finished query. The default is an object of its results. */
    bool (*respond)(struct exchange *exchange, struct error *err);
};

/* For `serve`. Takes `value`; NULL means that memory ran out. */
void route_reply_json(struct http_request *request, json_t *value);

/* What a route's `prepare` leaves for its `respond`. */
struct reply_shape {
    size_t extra_bytes; /* that it takes beyond the query's estimate */
    bool single;        /* one result, in no list */
    bool without_markers;
    bool raw_scores;
    size_t most_labels;
};

/* A request and its reply. */
struct exchange {
    const struct route *route;
    struct wire_request request; /* gone after `prepare` */
    struct query *query;
    struct reply_shape shape;
    struct buffer reply;
    struct online *online;                 /* NULL if learning is off */
    struct campaigns *campaigns;           /* likewise */
    char version[CLASSIFIER_VERSION_SIZE]; /* if `prepare` sets it, the reply is that file */
    struct http_request *http;

    /* The rest is private to exchange.c. */
    struct router *router;
    struct list link; /* while it waits for the store */
    struct relay_request relayed;
    bool truncated; /* some program was */
};

struct router {
    uv_loop_t *loop;
    struct relay *relay;
    struct service *service; /* NULL while the model loads */
    struct online *online;
    struct campaigns *campaigns;
    const struct follower *follower;
    size_t at_store;       /* exchanges that use it, on the pool */
    struct list for_store; /* and those that wait their turn */
    struct error fault;
    size_t most_connections;
    struct http_server *server;
    struct metrics *metrics;
    atomic_size_t programs, tokens, truncated_programs; /* in all answers so far */
    router_metrics_writer *write_more_metrics;          /* may be NULL */
    void *more_metrics;
    void (*stopped)(void *data); /* set once it is draining */
    void *data;
};

/* If it is not, answers 503 with the reason. */
bool router_is_ready(const struct router *router, struct http_request *request);

/* Takes a request through a route that has no `serve`, and replies. */
void exchange_start(struct router *router, const struct route *route, struct http_request *http);

/* Fails, for a route that needs it, if learning is off. */
bool exchange_learns(const struct exchange *exchange, struct error *err);

/* The work before service_submit() and after it, with no threads in it: the fuzzer runs these. */
bool exchange_prepare(struct exchange *exchange, struct error *err);
bool exchange_respond(struct exchange *exchange, struct error *err);

/* The counts of requests, which only the loop's thread touches. Release them with free(). */
struct metrics *metrics_new(const struct http_route *routes, size_t route_count, struct error *err);
void metrics_count_request(const struct http_outcome *outcome, void *router);
void metrics_write_classifiers(struct buffer *out, const struct router *router);
void metrics_write_campaigns(struct buffer *out, const struct router *router);
