/* The listening socket: TCP, Unix or inherited. */
#pragma once

#include "syzencoder/base/error.h"

#include <sys/socket.h>
#include <sys/stat.h>

enum http_reach { HTTP_REACH_UNIX, HTTP_REACH_LOOPBACK, HTTP_REACH_NETWORK };

struct http_listener {
    int fd; /* -1 when closed */
    enum http_reach reach;
    char address[128];
    const char *path; /* of the socket file that we made, or NULL */
    struct stat file; /* tells that file from a successor's */
};

/* Binds HOST:PORT or unix:PATH, but lets nobody connect yet. Close it after a failure too. */
bool http_listener_bind(struct http_listener *listener, const char *address, struct error *err);

/* Whether binding could work once the address is free, and the reach that it would give. */
bool http_listener_examine(struct http_listener *listener, const char *address, struct error *err);

bool http_listener_listen(struct http_listener *listener, struct error *err);

/* Takes over a socket that already listens. */
bool http_listener_inherit(struct http_listener *listener, int fd, struct error *err);

void http_listener_close(struct http_listener *listener);

/* Whether `host` is a loopback address in numbers, without brackets. */
bool http_is_loopback_literal(const char *host);
