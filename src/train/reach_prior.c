/*
 * Where a step's probe starts. A coverage head has seen far more of the kernel than one target's
 * positives show, and even a function that it has no row for is reached together with some that it
 * has.
 */
#include "reach_private.h"

#include "syzencoder/base/floats.h"

#include <stdlib.h>

enum { SAMPLED_POSITIVES = 64, SAMPLED_NEGATIVES = 256, MOST_SAMPLED_CALLS = 64 };

static const double largest_loss = 7;
static const double temperature = 0.2;
static const double positive_weight = 1;

static void add_row(struct probe *probe, const struct coverage_head *head, size_t row, float share)
{
    for (size_t k = 0; k < head->width; k++)
        probe->weights[k] += share * head->weights[row * head->width + k];
    probe->bias += share * head->bias[row];
}

/* Adds `weight` times the bag's cross-entropy under each row to `losses`, [rows]. */
static void add_losses(double *losses, const struct reach_set *set, const struct bags *bags,
                       const struct bag *bag, const struct coverage_head *head, double weight)
{
    size_t end = min_size(bag->calls.end, bag->calls.start + MOST_SAMPLED_CALLS);

    for (size_t row = 0; row < head->count; row++) {
        float peak = -INFINITY;

        for (size_t i = bag->calls.start; i < end; i++) {
            float logit = reach_dot(head->weights + row * head->width,
                                    reach_vector(set, bags->calls[i]), head->width);

            peak = logit > peak ? logit : peak;
        }
        peak += head->bias[row];
        losses[row] += weight * fmin(log1p(exp(bag->positive ? -peak : peak)), largest_loss);
    }
}

/* Takes `wanted` bags of one label, evenly spread, each standing for those that are left out. */
static void sample_losses(double *losses, const struct reach_set *set, const struct bags *bags,
                          const struct coverage_head *head, bool positive, size_t wanted)
{
    size_t total = positive ? bags->positives : bags->count - bags->positives;
    size_t stride = divide_up(total, wanted), seen = 0;

    for (const struct bag *bag = bags->list; bag < bags->list + bags->count; bag++) {
        if (bag->positive == positive && seen++ % stride == 0)
            add_losses(losses, set, bags, bag, head,
                       (double)stride * (positive ? positive_weight : 1) / (double)bags->positives);
    }
}

bool reach_prior(struct probe *probe, const struct reach_set *set, const struct bags *bags,
                 const struct coverage_head *head, const char *target, struct error *err)
{
    size_t own;

    if (target && coverage_head_find(head, target, &own)) {
        add_row(probe, head, own, 1);
        return true;
    }

    double *losses = memory_new(head->count, sizeof *losses, err), least = INFINITY, total = 0;
    if (!losses)
        return false;
    sample_losses(losses, set, bags, head, true, SAMPLED_POSITIVES);
    sample_losses(losses, set, bags, head, false, SAMPLED_NEGATIVES);
    for (size_t row = 0; row < head->count; row++)
        least = fmin(least, losses[row]);
    for (size_t row = 0; row < head->count; row++) {
        losses[row] = exp((least - losses[row]) / temperature);
        total += losses[row];
    }
    for (size_t row = 0; row < head->count; row++)
        add_row(probe, head, row, (float)(losses[row] / total));
    free(losses);
    return true;
}
