/* What goes back to the client: status, headers and body. */
#pragma once

#include "target.h"

#include <microhttpd.h>

enum { HTTP_ID_SIZE = 65, HTTP_STATUS_CLIENT_LEFT = 499 };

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
    bool detail_errors;             /* as in the settings */
    bool last;                      /* the connection closes after it */
    http_error_writer *write_error; /* as in the route */
};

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
