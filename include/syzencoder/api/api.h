/* The HTTP routes. Everything here runs on the loop's thread. */
#pragma once

#include "syzencoder/api/service.h"
#include "syzencoder/http/server.h"

struct api;

/* Until it is given a service, it answers 503 to whatever needs one. */
struct api *api_new(uv_loop_t *loop, struct error *err);

/* The server must have stopped. It frees itself on the loop's next turn. */
void api_close(struct api *api);

/* Adds the routes to `settings` and starts a server. Returns the address that it listens on. */
const char *api_listen(struct api *api, struct http_settings settings, struct error *err);

void api_set_service(struct api *api, struct service *service);

/* From now on /readyz says 503. Calls `stopped` as http_server_stop() does. */
void api_stop(struct api *api, double drain_seconds, void (*stopped)(void *data), void *data);
