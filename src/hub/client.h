/* Requests to the hub. Each is retried a few times if its failure may be transient. */
#pragma once

#include "headers.h"
#include "syzencoder/base/error.h"

#include <stdatomic.h>

struct hub_client;

/* A file that holds the first `size` bytes of a download, open for appending. */
struct hub_partial {
    int fd;
    const char *path;
    int64_t size;
};

/* The process ignores SIGPIPE for as long as the client lives. */
struct hub_client *hub_client_new(const atomic_bool *stop, struct error *err);
void hub_client_free(struct hub_client *client);

/* Fills in what the hub says of the file. */
bool hub_client_describe(struct hub_client *client, struct hub_file *file, struct error *err);

/* Fetches what `partial` lacks. It is for the caller to check the result. */
bool hub_client_fetch(struct hub_client *client, const struct hub_file *file,
                      struct hub_partial *partial, struct error *err);

bool hub_partial_empty(struct hub_partial *partial, struct error *err);

/* Both fail with ERROR_CANCELLED once `*stop` is set. `stop` may be NULL. */
bool hub_check_stop(const atomic_bool *stop, struct error *err);
bool hub_sleep(double seconds, const atomic_bool *stop, struct error *err);
