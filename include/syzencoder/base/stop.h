/* A flag by which a signal or another thread ends long work. NULL is a flag that is never set. */
#pragma once

#include "syzencoder/base/clock.h"
#include "syzencoder/base/progress.h"

#include <poll.h>
#include <stdatomic.h>

enum { STOP_POLL_MS = 50 };

/* All fail with ERROR_CANCELLED once the flag is set. */
static inline bool stop_check(const atomic_bool *stop, struct error *err)
{
    return !stop || !*stop || error_set(err, ERROR_CANCELLED, "interrupted");
}

static inline bool stop_check_after_pass(void *stop, size_t done, size_t total, struct error *err)
{
    (void)done;
    (void)total;
    return stop_check(stop, err);
}

static inline struct pass_callback stop_callback(const atomic_bool *stop)
{
    return (struct pass_callback){stop_check_after_pass, (void *)stop};
}

static inline bool stop_sleep(double seconds, const atomic_bool *stop, struct error *err)
{
    double end = clock_seconds() + seconds;

    while (stop_check(stop, err)) {
        double left = end - clock_seconds();

        if (left <= 0)
            return true;
        poll(NULL, 0, (int)clock_earliest(clock_milliseconds(left), STOP_POLL_MS));
    }
    return false;
}
