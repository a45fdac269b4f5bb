#include "supervisor.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/environment.h"

#include <unistd.h>

char *supervisor_state_folder(void)
{
    /* A daemon started by another service, such as a CI runner, inherits that service's folder. */
    long started = strtol(environment_get("SYSTEMD_EXEC_PID", "0"), NULL, 10);

    return started == getpid() ? getenv("STATE_DIRECTORY") : NULL;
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

void supervisor_notify(const char *state)
{
    sd_notify(false, state);
}

/* From version 253, systemd matches a reload to its request by the time. */
void supervisor_notify_reloading(const char *status)
{
    sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%.0f\nSTATUS=%s", 1e6 * clock_seconds(), status);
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

void supervisor_notify(const char *state)
{
    (void)state;
}

void supervisor_notify_reloading(const char *status)
{
    (void)status;
}

double supervisor_watchdog_interval(void)
{
    return 0;
}

#endif
