#pragma once

#include <stddef.h>

struct quadrature_node {
    double position;
    double weight;
};

/* Node `index` of the Gauss-Legendre rule with `count` nodes on [0, 1], in rising order. */
struct quadrature_node gauss_legendre(size_t index, size_t count);
