#include "syzencoder/base/clock.h"

#include <math.h>
#include <time.h>

double clock_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

uint64_t clock_milliseconds(double seconds)
{
    return (uint64_t)fmin(ceil(1e3 * fmax(seconds, 0)), (double)CLOCK_NEVER);
}
