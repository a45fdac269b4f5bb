#include "internal.h"

#include <stdlib.h>
#include <string.h>

#define FIELD(member) offsetof(struct syzpilot_settings, member)

/* One for predictions, and one for a new task while the one that it displaces still has its own. */
enum { SPARE_PORTS = 2 };

const struct option_spec syzpilot_options[] = {
    {"syzpilot-listen", OPTION_TEXT, FIELD(listen), "HOST:PORT",
     .help = "Serve SyzPilot's fuzzers at this address. This needs a state folder."},
    {"syzpilot-allow", OPTION_TEXT, FIELD(allow), "NETWORKS",
     .help = "Accept fuzzers only from these networks, as in 10.0.0.0/24,::1."},
    {"syzpilot-ports", OPTION_TEXT, FIELD(ports), "FIRST-LAST", "31000-31999",
     .help = "Use these ports for gRPC: one for each task, and two more."},
    {"syzpilot-max-tasks", OPTION_COUNT, FIELD(tasks), "N", "32", "Limit the registered tasks.",
     .minimum = 1, .maximum = 1000},
    {"syzpilot-idle-seconds", OPTION_REAL, FIELD(idle_seconds), "SECONDS", "86400",
     .help = "At that limit, replace a task that has been silent for this long."},
    {"syzpilot-work-seconds", OPTION_REAL, FIELD(work_seconds), "SECONDS", "2",
     "Give up a prediction after this long, or never with 0.", .maximum = 30},
    {"syzpilot-max-connections", OPTION_COUNT, FIELD(connections), "N", "512",
     "Limit the gRPC connections. A fuzzer opens five.", .minimum = 1, .maximum = 1000000},
    {"syzpilot-max-calls", OPTION_COUNT, FIELD(calls), "N", "1024",
     "Limit the gRPC calls that are under way.", .minimum = 1},
    {"syzpilot-max-batch-bytes", OPTION_COUNT, FIELD(batch_bytes), "N", "314572800",
     "Limit a batch of labelled programs.", .minimum = 1},
    {0},
};

/* Returns 0 unless the text is a port's number, followed by `end`. */
static unsigned read_port(const char *text, char end)
{
    unsigned long port = strtoul(text, NULL, 10);

    return text[strspn(text, "0123456789")] == end && port <= UINT16_MAX ? (unsigned)port : 0;
}

bool addresses_read(struct addresses *addresses, const struct syzpilot_settings *settings,
                    struct error *err)
{
    const char *ports = settings->ports ? settings->ports : "";

    addresses->first_port = read_port(ports, '-');
    addresses->last_port = addresses->first_port ? read_port(strchr(ports, '-') + 1, '\0') : 0;
    if (addresses->first_port == 0 || addresses->first_port > addresses->last_port)
        return error_set(err, ERROR_INVALID,
                         "--syzpilot-ports: expected a range such as 31000-31999, not '%s'", ports);
    if (addresses->last_port - addresses->first_port + 1 < settings->tasks + SPARE_PORTS)
        return error_set(err, ERROR_INVALID,
                         "--syzpilot-ports %s is too narrow: %zu tasks (--syzpilot-max-tasks) take "
                         "%zu ports",
                         ports, settings->tasks, settings->tasks + SPARE_PORTS);
    if (!networks_parse(&addresses->allowed, settings->allow ? settings->allow : "", err))
        return error_prefix(err, "--syzpilot-allow");
    addresses->listed = addresses->allowed.count > 0;
    return addresses->listed || networks_parse(&addresses->allowed, "127.0.0.0/8,::1", err);
}

bool syzpilot_check(const struct syzpilot_settings *settings, bool has_state_folder,
                    struct error *err)
{
    struct addresses addresses = {0};
    struct listener listener;

    if (!addresses_read(&addresses, settings, err))
        return false;
    if (!settings->listen)
        return true;
    if (!has_state_folder)
        return error_set(err, ERROR_INVALID,
                         "--syzpilot-listen needs a state folder: set --state-dir");
    if (!listener_examine(&listener, settings->listen, err))
        return error_prefix(err, "--syzpilot-listen");
    if (listener.scope == LISTENER_UNIX)
        return error_set(
            err, ERROR_INVALID,
            "--syzpilot-listen needs HOST:PORT, as the fuzzer dials further ports there");
    return listener.scope == LISTENER_LOOPBACK || addresses.listed ||
           error_set(err, ERROR_INVALID,
                     "other hosts can reach %s, and SyzPilot's protocol has no credentials: list "
                     "the fuzzers' networks in --syzpilot-allow",
                     settings->listen);
}
