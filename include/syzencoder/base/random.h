/*
 * SplitMix64. A stream is named by its seed, so whatever derives a seed from a step or a row gets
 * the same numbers on any thread and after any restart.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct random {
    uint64_t state;
};

static inline uint64_t random_next(struct random *random)
{
    uint64_t bits = random->state += 0x9e3779b97f4a7c15;

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* The seed of the stream that `seed` has for `branch`. */
static inline uint64_t random_branch(uint64_t seed, uint64_t branch)
{
    return random_next(&(struct random){random_next(&(struct random){seed}) + branch});
}

/* In [0, 1). */
double random_unit(struct random *random);

/* With a mean of 0 and a deviation of 1. */
double random_normal(struct random *random);

size_t random_below(struct random *random, size_t bound);
