/*
 * Holds a program's work until a test lets it go on, through the linker's --wrap. $GATED names the
 * kinds of work, and $GATE_FD a pipe. Each byte in the pipe lets one batch or file through, and
 * closing it lets everything through. See tests/blackbox/gate.py.
 */
#include "syzencoder/base/cache.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/encoder/attribution.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { POLL_MS = 1 };

__typeof__(encoder_forward) __real_encoder_forward, __wrap_encoder_forward;
__typeof__(cache_get) __real_cache_get, __wrap_cache_get;
__typeof__(fsync) __real_fsync, __wrap_fsync;
__typeof__(file_replace) __real_file_replace, __wrap_file_replace;
__typeof__(integrated_gradients_advance) __real_integrated_gradients_advance,
    __wrap_integrated_gradients_advance;

/* Returns a pollfd for the gate, or with a negative descriptor if this kind of work is not held. */
static struct pollfd gate_for(const char *kind, short events)
{
    const char *kinds = getenv("GATED"), *fd = getenv("GATE_FD");

    return (struct pollfd){kinds && fd && strstr(kinds, kind) ? (int)strtol(fd, NULL, 10) : -1,
                           .events = events};
}

static void gate_wait(const char *kind, const atomic_bool *stop)
{
    struct pollfd gate = gate_for(kind, POLLIN);
    char byte;

    while (gate.fd >= 0 && !(stop && *stop) && read(gate.fd, &byte, 1) < 0)
        poll(&gate, 1, POLL_MS);
}

/* Only the engine's batches can be stopped: the passes at start-up are never held. */
bool __wrap_encoder_forward(const struct encoder *encoder, struct workspace *workspace,
                            struct forward_args args, struct error *err)
{
    if (args.stop)
        gate_wait("batches", args.stop);
    return __real_encoder_forward(encoder, workspace, args, err);
}

/* A hit is held as if its copy took long, with the engine's lock. */
bool __wrap_cache_get(struct cache *cache, const struct digest *key, void *out)
{
    bool hit = __real_cache_get(cache, key, out);

    if (hit && gate_for("copies", 0).fd >= 0) {
        log_info("holding a copy");
        gate_wait("copies", NULL);
    }
    return hit;
}

bool __wrap_file_replace(const char *path, const void *bytes, size_t size, struct error *err)
{
    gate_wait("files", NULL);
    return __real_file_replace(path, bytes, size, err);
}

/* Flushes of folders are not held: they fail. */
int __wrap_fsync(int fd)
{
    struct stat status;

    if (gate_for("folders", 0).fd < 0 || fstat(fd, &status) != 0 || !S_ISDIR(status.st_mode))
        return __real_fsync(fd);
    errno = EIO;
    return -1;
}

/* A held attribution takes slice after slice and gets nowhere, so it can still be cancelled. */
enum progress __wrap_integrated_gradients_advance(struct integrated_gradients *ig,
                                                  struct tape *tape, struct error *err)
{
    struct pollfd gate = gate_for("attributions", 0);

    if (gate.fd >= 0 && poll(&gate, 1, POLL_MS) <= 0)
        return PROGRESS_IN_PASS;
    return __real_integrated_gradients_advance(ig, tape, err);
}
