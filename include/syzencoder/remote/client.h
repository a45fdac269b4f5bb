/*
 * The HTTP client. It runs any number of transfers at once, and keeps their connections for the
 * next. It belongs to one thread at a time.
 */
#pragma once

#include "syzencoder/base/buffer.h"

#include <curl/curl.h>
#include <stdatomic.h>
#include <stdint.h>

/* One request and its reply. It starts zeroed, and needs releasing after a failure too. */
struct transfer {
    const char *url;
    const char *socket_path;   /* a Unix socket to use in place of the URL's host */
    const char *key;           /* a bearer token */
    const struct buffer *json; /* makes it a POST, and must last until the end */
    bool headers_only;         /* makes it a HEAD */
    bool deletes;              /* makes it a DELETE */
    int64_t offset;            /* asks for the body from this byte on */
    double timeout;            /* seconds for all of it, or 0 */
    long silent_seconds;       /* that may pass with no byte, or 0 */
    bool internet;             /* use the environment's proxy, and say more about a failure */
    bool closes;               /* do not keep the connection */
    size_t limit;              /* on `body`; more is ERROR_TOO_LARGE */
    /* Gets the body of a 2xx reply piece by piece, in place of `body`. Its failure ends all. */
    bool (*take)(struct transfer *transfer, const char *bytes, size_t size, struct error *err);

    long status;           /* 0 until a reply begins */
    struct buffer headers; /* the status line and each header, with a NUL after each */
    struct buffer body;
    const char *location; /* where a redirect leads. None is followed */
    int64_t retry_after;  /* in seconds, or 0 */
    /* Unset if a whole reply came, of any status. What may pass by itself is ERROR_UNAVAILABLE. */
    struct error failure;

    /* The rest is private. */
    CURLM *multi;
    CURL *curl;
    char detail[CURL_ERROR_SIZE];
};

/* A header of the reply, or "". */
const char *transfer_header(const struct transfer *transfer, const char *name);

/* Abandons it if it is under way, and frees the reply. It can then be started again. */
void transfer_release(struct transfer *transfer);

/* Whether a key for one URL may go to another: any port of its host, but not out of TLS. */
bool url_may_share_key(const char *from, const char *to);

/* The process ignores SIGPIPE while it lives. Release its transfers before freeing it. */
struct client *client_new(struct error *err);
void client_free(struct client *client);

bool client_start(struct client *client, struct transfer *transfer, struct error *err);

/*
 * Runs the transfers, and returns one that has ended. If none has, it waits up to `seconds` for
 * traffic or for client_wake(), and returns NULL.
 */
struct transfer *client_wait(struct client *client, double seconds);

/* Safe from any thread. */
void client_wake(struct client *client);

/* Runs the client's only transfer to its end, or until `*stop` is set. `stop` may be NULL. */
bool client_run(struct client *client, struct transfer *transfer, const atomic_bool *stop,
                struct error *err);
