/* A client of another daemon. It keeps its connection, and belongs to one thread at a time. */
#pragma once

#include "syzencoder/base/buffer.h"

#include <jansson.h>
#include <stdatomic.h>

#define REMOTE_DEFAULT_ADDRESS "127.0.0.1:8470"

struct remote_settings {
    const char *address;     /* HOST:PORT, unix:PATH or a URL. A wildcard host means loopback */
    const char *key;         /* may be NULL */
    double timeout;          /* seconds for one request; with 0, only a long silence ends it */
    const atomic_bool *stop; /* may be NULL; once it is set, a request is ERROR_CANCELLED */
};

struct remote;

/* The part of an address that messages may show: what follows any user name and password. */
const char *remote_name(const char *address);

/* Does not connect yet. An address of no such form is ERROR_INVALID. */
struct remote *remote_new(const struct remote_settings *settings, struct error *err);
void remote_free(struct remote *remote);

/*
 * GETs `path`, or POSTs `json` to it if that is not NULL, and replaces the contents of `reply`. A
 * daemon that cannot be reached is ERROR_UNAVAILABLE. A refusal has the kind that its status stands
 * for, and the daemon's message.
 */
bool remote_request(struct remote *remote, const char *path, const struct buffer *json,
                    struct buffer *reply, struct error *err);

/* The same, for a reply that is a JSON object. */
json_t *remote_request_json(struct remote *remote, const char *path, const struct buffer *json,
                            struct error *err);

bool remote_delete(struct remote *remote, const char *path, struct error *err);

/* The last request's HTTP status, or 0 if it got none. */
long remote_status(const struct remote *remote);
