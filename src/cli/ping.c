#include "command.h"
#include "syzencoder/base/clock.h"
#include "syzencoder/base/environment.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/remote/remote.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define ROUTE "/readyz"

enum { PAUSE_MS = 100 };

static struct settings {
    double wait;
    double timeout;
} settings;

static const struct option_spec specs[] = {
    {"wait", OPTION_REAL, offsetof(struct settings, wait), "SECONDS",
     .help = "Keep trying for this long.", .flag_only = true},
    {"timeout", OPTION_REAL, offsetof(struct settings, timeout), "SECONDS", "5",
     "Limit one try to this long.", .minimum = 0.001, .maximum = 3600, .flag_only = true},
    {0},
};

static bool is_ready(struct remote *remote, struct error *err)
{
    struct buffer reply = {0};
    bool ready = remote_request(remote, ROUTE, NULL, &reply, err);

    buffer_release(&reply);
    if (!ready && remote_status(remote) != 0)
        error_set(err, ERROR_UNAVAILABLE, ROUTE " answers HTTP %ld", remote_status(remote));
    return ready;
}

static bool wait_until_ready(struct remote *remote, const char *address, struct error *err)
{
    double deadline = clock_seconds() + settings.wait;

    while (!is_ready(remote, err)) {
        if (err->kind == ERROR_INVALID || clock_seconds() >= deadline)
            return error_prefix(err, "no daemon is ready at %s", remote_name(address));
        poll(NULL, 0, PAUSE_MS);
    }
    return true;
}

/* A URL may name the route itself. */
static char *without_route(const char *address, struct error *err)
{
    size_t length = strlen(address), stem = length - min_size(length, strlen(ROUTE));
    bool named = strstr(address, "://") && strcmp(address + stem, ROUTE) == 0;

    return memory_copy(address, named ? stem : length, err);
}

static enum outcome ping(struct operands operands, struct error *err)
{
    const char *address = operands.count > 0
                              ? operands.values[0]
                              : environment_get("SYZENCODER_LISTEN", REMOTE_DEFAULT_ADDRESS);
    char *base = without_route(address, err);
    struct remote *remote =
        base ? remote_new(&(struct remote_settings){base, .timeout = settings.timeout}, err) : NULL;
    bool ready = remote && wait_until_ready(remote, address, err);

    remote_free(remote);
    free(base);
    if (ready)
        return OUTCOME_DONE;
    return err->kind == ERROR_INVALID ? OUTCOME_MISUSED : OUTCOME_FAILED;
}

const struct command ping_command = {
    .name = "ping",
    .operands = "[ADDRESS]",
    .most_operands = 1,
    .summary = "Find out whether a daemon is ready",
    .details = "Exits with 0 once a daemon answers GET " ROUTE " with 200, or else with 1.\n"
               "\n"
               "ADDRESS is HOST:PORT, unix:PATH or a URL. It defaults to SYZENCODER_LISTEN, or\n"
               "to " REMOTE_DEFAULT_ADDRESS ". A wildcard host means loopback. No proxy is used.\n",
    .options = {{"Flags", specs, &settings}},
    .run = ping,
};
