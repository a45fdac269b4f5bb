#include "syzencoder/base/random.h"

#include <math.h>

double random_unit(struct random *random)
{
    return (double)(random_next(random) >> 11) * 0x1p-53;
}

/* Box and Muller's transform. */
double random_normal(struct random *random)
{
    double radius = sqrt(-2 * log(1 - random_unit(random)));

    return radius * cos(2 * M_PI * random_unit(random));
}

size_t random_below(struct random *random, size_t bound)
{
    return random_next(random) % bound;
}
