#include "syzencoder/base/clock.h"

#include <math.h>
#include <time.h>

static double seconds_on(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double clock_seconds(void)
{
    return seconds_on(CLOCK_MONOTONIC);
}

double clock_unix_seconds(void)
{
    return seconds_on(CLOCK_REALTIME);
}

uint64_t clock_milliseconds(double seconds)
{
    return (uint64_t)fmin(ceil(1e3 * fmax(seconds, 0)), (double)CLOCK_NEVER);
}
