/* The HTTP routes of a service. Everything here runs on the loop's thread. */
#pragma once

#include "syzencoder/campaign/campaigns.h"
#include "syzencoder/http/server.h"
#include "syzencoder/online/follower.h"
#include "syzencoder/online/online.h"

struct router;

/* Until it is given a service, it answers 503 to whatever needs one. */
struct router *router_new(uv_loop_t *loop, struct error *err);

/* The server must have stopped. Run the loop once more afterwards. */
void router_close(struct router *router);

/* Adds the routes to `settings` and starts a server. Returns the address that it listens on. */
const char *router_listen(struct router *router, struct http_settings settings, struct error *err);

/* `online` and `campaigns` are NULL if learning is off. */
void router_set_service(struct router *router, struct service *service, struct online *online,
                        struct campaigns *campaigns);

/* For a replica's metrics. `follower` may be NULL. */
void router_set_follower(struct router *router, const struct follower *follower);

typedef void router_metrics_writer(struct buffer *out, void *data);

/* Has one more front end append its lines to GET /metrics. */
void router_add_metrics(struct router *router, router_metrics_writer *write, void *data);

/* Unless its kind is ERROR_NONE, /readyz reports `fault`. Other routes still do what they can. */
void router_set_fault(struct router *router, const struct error *fault);

/* From now on /readyz says 503. Calls `stopped` as http_server_stop() does. */
void router_stop(struct router *router, double drain_seconds, void (*stopped)(void *data),
                 void *data);
