#pragma once

#include <stdint.h>

#define CLOCK_NEVER ((uint64_t)1 << 62) /* in milliseconds, with room to add to it */

/* Seconds since some fixed moment. It never steps back. */
double clock_seconds(void);

/* Seconds since 1970, for what people read. */
double clock_unix_seconds(void);

/* Rounds up, to at most CLOCK_NEVER. */
uint64_t clock_milliseconds(double seconds);

static inline uint64_t clock_earliest(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}
