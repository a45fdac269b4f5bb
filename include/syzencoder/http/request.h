/*
 * One request, from its route's `serve` until http_reply() or http_fail(). In between it stays
 * valid whatever the client does, and the getters are safe from any thread.
 */
#pragma once

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/network.h"

struct http_request;
struct http_route;

/* What the Content-Type header says. */
enum http_body_type {
    HTTP_TYPE_OTHER,
    HTTP_TYPE_JSON, /* application/json, or a type that ends in +json */
    HTTP_TYPE_MULTIPART,
    HTTP_TYPE_URLENCODED, /* which curl also says of any body that is no form */
};

/* A decoded query parameter. Both strings end with NUL and hold no other. */
struct http_parameter {
    const char *name;
    const char *value;
};

/* What a request says before its body. */
struct http_head {
    const struct http_route *route;
    struct ip_address peer; /* all zero on a Unix socket */
    char *name;             /* the decoded segment that the route's first braces matched, or NULL */
    struct http_parameter *parameters; /* in the order sent, repeats included */
    size_t parameter_count;
    enum http_body_type body_type;
};

const struct http_head *http_request_head(const struct http_request *request);

/* As it was sent. Its `data` is never NULL. */
const struct buffer *http_request_body(const struct http_request *request);

/*
 * The body without its Content-Encoding: as it was sent, or else `scratch`, which starts empty and
 * needs releasing after a failure too. This computes, so keep it off the loop.
 */
const struct buffer *http_request_decode(const struct http_request *request, struct buffer *scratch,
                                         struct error *err);

/*
 * Has `abandon` run once if the answer stops being wanted: the client left, or the work or
 * drain deadline passed and the client has been told so. The route must still reply or fail, which
 * then only releases the request; it may do so from within `abandon`. Ask from within `serve`.
 */
void http_on_abandon(struct http_request *request, void (*abandon)(void *data), void *data);

/*
 * Asks, once and from any thread, for room for a reply of up to `size` bytes, so that no work is
 * done for a reply that would be refused. No room is ERROR_BUSY.
 */
bool http_request_reserve(struct http_request *request, size_t size, struct error *err);

/* Gives a 200 one header of the route's own. Neither string is copied. */
void http_set_header(struct http_request *request, const char *name, const char *value);

/*
 * Sends 200. Takes the bytes of `body` and leaves it empty. A failed buffer becomes a 500, and a
 * large one a 429 if it has no room reserved and the other requests leave none.
 */
void http_reply(struct http_request *request, const char *content_type, struct buffer *body);

/* Whether If-None-Match says that the client has what http_reply_version() would send. */
bool http_request_has_version(const struct http_request *request, const char *version);

/* As http_reply(), with `version` as the ETag. A client that has that version gets a 304. */
void http_reply_version(struct http_request *request, const char *content_type, const char *version,
                        struct buffer *body);

/* Sends the status for the error's kind, with the error as JSON. */
void http_fail(struct http_request *request, const struct error *err);
