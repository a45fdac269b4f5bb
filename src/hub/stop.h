/* The caller's flag that ends a download. It may be NULL. */
#pragma once

#include "syzencoder/base/clock.h"
#include "syzencoder/base/error.h"

#include <poll.h>
#include <stdatomic.h>

enum { HUB_STOP_POLL_MS = 50 };

static inline bool hub_may_go_on(const atomic_bool *stop, struct error *err)
{
    return !stop || !*stop || error_set(err, ERROR_CANCELLED, "interrupted");
}

static inline bool hub_pause(double seconds, const atomic_bool *stop, struct error *err)
{
    double end = clock_seconds() + seconds;

    while (hub_may_go_on(stop, err)) {
        if (clock_seconds() >= end)
            return true;
        poll(NULL, 0, HUB_STOP_POLL_MS);
    }
    return false;
}
