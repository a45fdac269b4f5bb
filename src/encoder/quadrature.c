#include "quadrature.h"

#include <math.h>

/* The Legendre polynomial of this degree at x, by Bonnet's recursion, and its slope. */
static double legendre(double *slope, size_t degree, double x)
{
    double previous = 1;
    double value = x;

    for (size_t n = 2; n <= degree; n++) {
        double next = ((double)(2 * n - 1) * x * value - (double)(n - 1) * previous) / (double)n;

        previous = value;
        value = next;
    }
    *slope = (double)degree * (previous - x * value) / (1 - x * x);
    return value;
}

struct quadrature_node gauss_legendre(size_t index, size_t count)
{
    /* From this guess, Newton's method has a root to the last digit in four steps. */
    double root = -cos(M_PI * ((double)index + 0.75) / ((double)count + 0.5));
    double slope = 0;

    for (int step = 0; step < 6; step++) {
        double value = legendre(&slope, count, root);

        root -= value / slope;
    }
    return (struct quadrature_node){(1 + root) / 2, 1 / ((1 - root * root) * slope * slope)};
}
