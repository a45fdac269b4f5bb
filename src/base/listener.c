#include "syzencoder/base/listener.h"

#include "syzencoder/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#define UNIX_PREFIX "unix:"

enum { SOCKET_TYPE = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC };

bool listener_is_loopback(const char *host)
{
    struct ip_address address;
    struct error ignored;

    return ip_address_parse(&address, host, &ignored) &&
           (IN6_IS_ADDR_LOOPBACK(&address.bits) ||
            (IN6_IS_ADDR_V4MAPPED(&address.bits) && address.bits.s6_addr[12] == IN_LOOPBACKNET));
}

/* Asks the kernel, which alone knows the port that 0 became and what an inherited socket is. */
static bool describe(struct listener *listener, struct error *err)
{
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        struct sockaddr_storage storage;
    } name = {.storage = {0}};
    socklen_t size = sizeof name;
    char host[INET6_ADDRSTRLEN + 32];
    char port[8];

    if (getsockname(listener->fd, &name.any, &size) != 0)
        return error_from_errno(err, "cannot read the listening address");
    if (name.any.sa_family == AF_UNIX) {
        const char *path = name.local.sun_path;

        listener->scope = LISTENER_UNIX;
        snprintf(listener->address, sizeof listener->address, UNIX_PREFIX "%c%.107s",
                 path[0] ? path[0] : '@', path + 1);
        return true;
    }
    if (getnameinfo(&name.any, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return error_set(err, ERROR_INVALID, "the listening socket is neither TCP nor Unix");
    listener->scope = listener_is_loopback(host) ? LISTENER_LOOPBACK : LISTENER_NETWORK;
    listener->host = ip_address_of(&name.any);
    listener->port = (unsigned)strtoul(port, NULL, 10);
    snprintf(listener->address, sizeof listener->address,
             name.any.sa_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    return true;
}

static bool refuse_taken(const char *address, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "cannot listen on %s: it is already in use", address);
}

/* Fills in `name`, if `path` is fit for a socket: short enough, and no other kind of file. */
static bool name_socket(struct sockaddr_un *name, const char *path, struct error *err)
{
    size_t length = strlen(path);
    struct stat status;

    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (length == 0 || length >= sizeof name->sun_path)
        return error_set(err, ERROR_INVALID, "a socket path needs 1 to %zu bytes: '%s'",
                         sizeof name->sun_path - 1, path);
    memcpy(name->sun_path, path, length + 1);
    return lstat(path, &status) != 0 || S_ISSOCK(status.st_mode) ||
           error_set(err, ERROR_INVALID, "cannot listen on %s: it is not a socket", path);
}

/* A killed server leaves its socket file behind. Only a refused connection proves it dead. */
static bool remove_stale_socket(const struct sockaddr_un *name, struct error *err)
{
    const char *path = name->sun_path;

    if (access(path, F_OK) != 0)
        return true;

    int probe = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (probe < 0)
        return error_from_errno(err, "cannot listen on %s", path);

    bool stale =
        connect(probe, (const struct sockaddr *)name, sizeof *name) != 0 && errno == ECONNREFUSED;
    close(probe);
    if (!stale)
        return refuse_taken(path, err);
    return unlink(path) == 0 || error_from_errno(err, "cannot remove the stale socket %s", path);
}

static bool bind_unix(struct listener *listener, const char *path, struct error *err)
{
    struct sockaddr_un name;

    if (!name_socket(&name, path, err) || !remove_stale_socket(&name, err))
        return false;
    listener->fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (listener->fd < 0 || bind(listener->fd, (struct sockaddr *)&name, sizeof name) != 0 ||
        lstat(path, &listener->file) != 0)
        return error_from_errno(err, "cannot listen on %s", path);
    listener->path = path;
    return true;
}

/* Returns the port's digits, or NULL unless `address` is HOST:PORT or [HOST]:PORT. */
static const char *split_address(char host[NI_MAXHOST], const char *address)
{
    const char *colon = strrchr(address, ':');

    if (!colon)
        return NULL;

    bool bracketed = address[0] == '[' && colon[-1] == ']';
    size_t length = (size_t)(colon - address) - (bracketed ? 2 : 0);
    const char *port = colon + 1;

    if (length == 0 || length >= NI_MAXHOST || (!bracketed && memchr(address, ':', length)))
        return NULL;
    if (!port[0] || port[strspn(port, "0123456789")] || strtoul(port, NULL, 10) > UINT16_MAX)
        return NULL;
    snprintf(host, NI_MAXHOST, "%.*s", (int)length, address + bracketed);
    return port;
}

static bool bind_candidate(struct listener *listener, const struct addrinfo *candidate)
{
    const int on = 1;

    listener_close(listener);
    listener->fd = socket(candidate->ai_family, SOCKET_TYPE, 0);
    return listener->fd >= 0 &&
           setsockopt(listener->fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
           bind(listener->fd, candidate->ai_addr, candidate->ai_addrlen) == 0;
}

/* With `any_port`, the kernel picks a port in place of the address's. */
static bool bind_tcp(struct listener *listener, const char *address, bool any_port,
                     struct error *err)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *candidates;
    char host[NI_MAXHOST];
    const char *port = split_address(host, address);

    if (!port)
        return error_set(err, ERROR_INVALID,
                         "cannot listen on '%s': expected HOST:PORT, [IPV6]:PORT or unix:PATH",
                         address);

    int code = getaddrinfo(host, any_port ? "0" : port, &hints, &candidates);
    if (code != 0)
        return error_set(err, ERROR_INVALID, "cannot listen on %s: %s", address,
                         gai_strerror(code));

    bool ok = false;
    for (const struct addrinfo *next = candidates; next; next = next->ai_next) {
        ok = bind_candidate(listener, next);
        /* Trying the next address would split one name between two servers. */
        if (ok || errno == EADDRINUSE)
            break;
    }
    if (!ok && errno == EADDRINUSE)
        refuse_taken(address, err);
    else if (!ok)
        error_from_errno(err, "cannot listen on %s", address);
    freeaddrinfo(candidates);
    return ok && describe(listener, err);
}

bool listener_bind(struct listener *listener, const char *address, struct error *err)
{
    size_t prefix = strlen(UNIX_PREFIX);

    *listener = (struct listener){.fd = -1};
    if (strncmp(address, UNIX_PREFIX, prefix) == 0)
        return bind_unix(listener, address + prefix, err) && describe(listener, err);
    return bind_tcp(listener, address, false, err);
}

static bool examine_unix(const char *path, struct error *err)
{
    struct sockaddr_un name;

    return name_socket(&name, path, err) &&
           (access(path, F_OK) == 0 ||
            (errno == ENOENT && access(dirname(name.sun_path), W_OK) == 0) ||
            error_from_errno(err, "cannot listen on %s", path));
}

/* Binds another port, as a server may be running on the real one. */
bool listener_examine(struct listener *listener, const char *address, struct error *err)
{
    size_t prefix = strlen(UNIX_PREFIX);

    *listener = (struct listener){.fd = -1, .scope = LISTENER_UNIX};

    bool ok = strncmp(address, UNIX_PREFIX, prefix) == 0 ? examine_unix(address + prefix, err)
                                                         : bind_tcp(listener, address, true, err);
    listener_close(listener);
    snprintf(listener->address, sizeof listener->address, "%s", address);
    return ok;
}

bool listener_listen(struct listener *listener, struct error *err)
{
    return listen(listener->fd, SOMAXCONN) == 0 ||
           error_from_errno(err, "cannot listen on %s", listener->address);
}

bool listener_inherit(struct listener *listener, int fd, struct error *err)
{
    int listening = 0;
    socklen_t size = sizeof listening;

    *listener = (struct listener){.fd = fd};
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) != 0 || !listening)
        return error_set(err, ERROR_INVALID, "descriptor %d is not a listening socket", fd);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return describe(listener, err);
}

void listener_close(struct listener *listener)
{
    struct stat file;

    if (listener->path && lstat(listener->path, &file) == 0 && file_is_same(&file, &listener->file))
        unlink(listener->path);
    listener->path = NULL;
    /* No shutdown(): it would also end an inherited socket for whoever passed it to us. */
    if (listener->fd >= 0)
        close(listener->fd);
    listener->fd = -1;
}
