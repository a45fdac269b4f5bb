#include "quadrature.h"

#include "syzencoder/base/memory.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* Points of the path are floats, which could not tell a narrower panel's nodes apart. */
#define NARROWEST (8 * FLT_EPSILON)

/* Indices of nodes. Neighbours share an end. */
struct quadrature_panel {
    size_t left, middle, right;
};

static bool reserve(struct quadrature *rule, size_t nodes, size_t panels, struct error *err)
{
    void *grown =
        memory_grow(rule->nodes, &rule->capacity, rule->count + nodes, sizeof *rule->nodes, err);

    if (!grown)
        return false;
    rule->nodes = grown;
    if (panels == 0)
        return true;
    grown = memory_grow(rule->panels, &rule->panel_capacity, rule->panel_count + panels,
                        sizeof *rule->panels, err);
    if (grown)
        rule->panels = grown;
    return grown != NULL;
}

static size_t add_node(struct quadrature *rule, double at, double weight)
{
    rule->nodes[rule->count] = (struct quadrature_node){at, .weight = weight};
    return rule->count++;
}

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

bool quadrature_gauss_legendre(struct quadrature *rule, size_t count, struct error *err)
{
    if (!reserve(rule, count, 0, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        /* From this guess, Newton's method has a root to the last digit in four steps. */
        double root = -cos(M_PI * ((double)i + 0.75) / ((double)count + 0.5));
        double slope = 0;

        for (int step = 0; step < 6; step++) {
            double value = legendre(&slope, count, root);

            root -= value / slope;
        }
        add_node(rule, (1 + root) / 2, 1 / ((1 - root * root) * slope * slope));
    }
    return true;
}

static double panel_width(const struct quadrature *rule, struct quadrature_panel panel)
{
    return rule->nodes[panel.right].at - rule->nodes[panel.left].at;
}

/* Adds the panel's share to its nodes' weights, or with a `sign` of -1 takes it back. */
static void panel_weigh(struct quadrature *rule, struct quadrature_panel panel, double sign)
{
    double sixth = sign * panel_width(rule, panel) / 6;

    rule->nodes[panel.left].weight += sixth;
    rule->nodes[panel.middle].weight += 4 * sixth;
    rule->nodes[panel.right].weight += sixth;
}

static struct quadrature_panel panel_between(struct quadrature *rule, size_t left, size_t right)
{
    double middle = (rule->nodes[left].at + rule->nodes[right].at) / 2;
    struct quadrature_panel panel = {left, add_node(rule, middle, 0), right};

    panel_weigh(rule, panel, 1);
    return panel;
}

/* The slope's true integral is the function's rise, so this error is exact, and no estimate. */
static double panel_error(const struct quadrature *rule, struct quadrature_panel panel)
{
    const struct quadrature_node *left = &rule->nodes[panel.left];
    const struct quadrature_node *right = &rule->nodes[panel.right];
    double slope = (left->slope + 4 * rule->nodes[panel.middle].slope + right->slope) / 6;

    return fabs(slope * panel_width(rule, panel) - (right->value - left->value));
}

bool quadrature_simpson(struct quadrature *rule, size_t panels, struct error *err)
{
    if (!reserve(rule, 2 * panels + 1, panels, err))
        return false;

    size_t left = add_node(rule, 0, 0);
    for (size_t i = 1; i <= panels; i++) {
        size_t right = add_node(rule, (double)i / (double)panels, 0);

        rule->panels[rule->panel_count++] = panel_between(rule, left, right);
        left = right;
    }
    return true;
}

bool quadrature_refine(struct quadrature *rule, double tolerance, size_t most, struct error *err)
{
    size_t panels = rule->panel_count;
    double total = 0, worst = 0;

    for (size_t i = 0; i < panels; i++) {
        total += panel_error(rule, rule->panels[i]);
        worst = fmax(worst, panel_error(rule, rule->panels[i]));
    }
    if (total <= tolerance)
        return true;
    if (!reserve(rule, 2 * panels, panels, err))
        return false;

    /* Several at a time fill a pass, and those near the worst would be next anyway. */
    for (size_t i = 0; i < panels && rule->count + 2 <= most; i++) {
        struct quadrature_panel panel = rule->panels[i];

        if (panel_error(rule, panel) >= worst / 2 && panel_width(rule, panel) > NARROWEST) {
            panel_weigh(rule, panel, -1);
            rule->panels[i] = panel_between(rule, panel.left, panel.middle);
            rule->panels[rule->panel_count++] = panel_between(rule, panel.middle, panel.right);
        }
    }
    return true;
}

void quadrature_release(struct quadrature *rule)
{
    free(rule->nodes);
    free(rule->panels);
    *rule = (struct quadrature){0};
}
