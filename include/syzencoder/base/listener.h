/* The listening socket: TCP, Unix or inherited. */
#pragma once

#include "syzencoder/base/network.h"

#include <sys/socket.h>
#include <sys/stat.h>

enum listener_scope { LISTENER_UNIX, LISTENER_LOOPBACK, LISTENER_NETWORK };

struct listener {
    int fd; /* -1 when closed */
    enum listener_scope scope;
    char address[128];
    struct ip_address host; /* these two, once it is bound, unless it is a Unix socket */
    unsigned port;
    const char *path; /* of the socket file that we made, or NULL */
    struct stat file; /* tells that file from a successor's */
};

/* Binds HOST:PORT or unix:PATH, but lets nobody connect yet. Close it after a failure too. */
bool listener_bind(struct listener *listener, const char *address, struct error *err);

/* Whether binding could work once the address is free, and the scope that it would give. */
bool listener_examine(struct listener *listener, const char *address, struct error *err);

bool listener_listen(struct listener *listener, struct error *err);

/* Takes over a socket that already listens. */
bool listener_inherit(struct listener *listener, int fd, struct error *err);

void listener_close(struct listener *listener);

/* Whether `host` is a loopback address in numbers, without brackets. */
bool listener_is_loopback(const char *host);
