/* Requests to the hub. Each is retried a few times if its failure may be transient. */
#pragma once

#include "environment.h"
#include "headers.h"

struct hub_client {
    struct client *http;
    struct hub_token token;
    const atomic_bool *stop;
};

/* A file that holds the first `size` bytes of a download, open for appending. */
struct hub_partial {
    int fd;
    const char *path;
    int64_t size;
};

bool hub_partial_empty(struct hub_partial *partial, struct error *err);

/*
 * Fetches what `partial` lacks, for the caller to check. With a NULL `partial`, fills in what the
 * hub says of the file.
 */
bool hub_client_request(struct hub_client *client, struct hub_file *file,
                        struct hub_partial *partial, struct error *err);
