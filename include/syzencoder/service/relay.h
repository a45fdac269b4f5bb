/*
 * Takes a query from an event loop down to the engine and back, and never computes on the loop:
 *
 *   loop    relay_start
 *   pool    `prepare`, service_submit
 *   worker  the query is done
 *   loop    since only the loop may give work to libuv's pool
 *   pool    `respond`
 *   loop    `finish`
 *
 * A query that is cached or needs no encoder gets to `respond` within the second step.
 */
#pragma once

#include "syzencoder/base/list.h"
#include "syzencoder/service/query.h"

#include <uv.h>

struct relay;
struct relay_request;

struct relay_steps {
    /* Leaves a planned query, or none, in the request. The relay frees it. */
    bool (*prepare)(struct relay_request *request, struct error *err);
    /* Calls query_finish(), and writes the reply. */
    bool (*respond)(struct relay_request *request, struct error *err);
    /* Always comes, and last. `failure` is NULL if both of the others succeeded. */
    void (*finish)(struct relay_request *request, const struct error *failure);
};

/* Starts zeroed, as a member of the caller's own struct. */
struct relay_request {
    struct query *query;

    /* The rest is private. It belongs to the pool while `work` is queued, and else to the loop. */
    struct relay *relay;
    const struct relay_steps *steps;
    uv_work_t work;
    uv_work_t cancellation; /* the pool has the query while this is queued too */
    bool cancelling;
    struct list link;     /* in the relay's `computed` */
    atomic_bool computed; /* the service has called `done`; set under the relay's lock */
    bool waiting;         /* the loop must be woken for that; set under the same lock */
    atomic_bool abandoned;
    bool ok;
    struct error err;
};

/* It keeps the loop alive until it is closed. Call all of these on the loop's thread. */
struct relay *relay_new(uv_loop_t *loop, struct error *err);

/* Every request must have finished. It frees itself on the loop's next turn. */
void relay_close(struct relay *relay);

void relay_start(struct relay *relay, struct relay_request *request,
                 const struct relay_steps *steps);

/* Makes `finish` come soon. It takes a struct relay_request, and suits a server's callback. */
void relay_abandon(void *request);
