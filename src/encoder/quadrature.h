/*
 * Rules for integrating a function's slope over [0, 1]: where to evaluate it, and what each slope
 * counts for. The caller evaluates. A zeroed struct is an empty rule.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

struct quadrature_node {
    double at, weight;
    double value, slope; /* the caller's to fill in */
};

struct quadrature {
    struct quadrature_node *nodes; /* only ever added to */
    size_t count, capacity;
    struct quadrature_panel *panels; /* of Simpson's rule */
    size_t panel_count, panel_capacity;
};

/* The best rule for a smooth function, and Captum's. It cannot be refined. */
bool quadrature_gauss_legendre(struct quadrature *rule, size_t count, struct error *err);

/* Simpson's rule on even panels, which has 2 × `panels` + 1 nodes. */
bool quadrature_simpson(struct quadrature *rule, size_t panels, struct error *err);

/*
 * Once every node has its value and slope, halves the panels that miss their rise by most. It adds
 * no node if the misses, whatever their signs, sum to within `tolerance`, or to pass `most` nodes.
 */
bool quadrature_refine(struct quadrature *rule, double tolerance, size_t most, struct error *err);

void quadrature_release(struct quadrature *rule);
