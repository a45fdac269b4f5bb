#include "supervisor.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/environment.h"
#include "syzencoder/base/outbox.h"

#include <stdio.h>
#include <sysexits.h>
#include <unistd.h>

char *supervisor_state_folder(void)
{
    /* A daemon started by another service, such as a CI runner, inherits that service's folder. */
    long started = strtol(environment_get("SYSTEMD_EXEC_PID", "0"), NULL, 10);

    return started == getpid() ? getenv("STATE_DIRECTORY") : NULL;
}

/* Our unit never restarts us after 1, so it asks for another status where a retry could succeed. */
int supervisor_exit_status(const struct error *err)
{
    bool may_pass = err->kind == ERROR_UNAVAILABLE || err->kind == ERROR_MEMORY;

    return may_pass && environment_get("USE_EX_TEMPFAIL", NULL) ? EX_TEMPFAIL : EXIT_FAILURE;
}

#ifdef HAVE_SYSTEMD

#include <stdint.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

bool supervisor_socket(int *fd, struct error *err)
{
    int count = sd_listen_fds(true);

    *fd = count > 0 ? SD_LISTEN_FDS_START : -1;
    if (count == 0 || (count == 1 && sd_is_socket(*fd, AF_UNSPEC, SOCK_STREAM, true) > 0))
        return true;
    return error_set(err, ERROR_INVALID, "socket activation must pass one listening stream socket");
}

static void deliver(const char *state)
{
    sd_notify(false, state);
}

double supervisor_watchdog_interval(void)
{
    uint64_t microseconds;

    /* A quarter of the limit leaves room for a host that the fuzzer keeps busy. */
    return sd_watchdog_enabled(false, &microseconds) > 0 ? (double)microseconds / 4e6 : 0;
}

#else

bool supervisor_socket(int *fd, struct error *err)
{
    (void)err;
    *fd = -1;
    return true;
}

static void deliver(const char *state)
{
    (void)state;
}

double supervisor_watchdog_interval(void)
{
    return 0;
}

#endif

static struct outbox notifications;
static bool connected;

bool supervisor_connect(struct error *err)
{
    if (!environment_get("NOTIFY_SOCKET", NULL))
        return true;
    connected = outbox_start(&notifications, deliver, err);
    return connected;
}

void supervisor_disconnect(void)
{
    if (connected)
        outbox_stop(&notifications);
}

void supervisor_notify(const char *state)
{
    if (connected)
        outbox_post(&notifications, state);
}

/* From version 253, systemd matches a reload to its request by the time. */
void supervisor_notify_reloading(const char *status)
{
    char state[256];

    snprintf(state, sizeof state, "RELOADING=1\nMONOTONIC_USEC=%.0f\nSTATUS=%s",
             1e6 * clock_seconds(), status);
    supervisor_notify(state);
}
