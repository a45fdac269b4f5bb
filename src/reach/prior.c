/*
 * What a step believes before it learns. A coverage head has seen far more of the kernel than one
 * target's positives show, and even a function that it has no row for is reached together with some
 * that it has.
 */
#include "fitting.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/formats/functions.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLED_POSITIVES = 64, SAMPLED_NEGATIVES = 256, MOST_SAMPLED_CALLS = 64 };

static const double largest_loss = 7;  /* of a bag, so that no row is lost over one outlier */
static const double temperature = 0.2; /* of the mixture, in loss for each positive */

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
        losses[row] +=
            weight * fmin(log1p(exp((double)(bag->positive ? -peak : peak))), largest_loss);
    }
}

/* Takes evenly spread bags of each label, which stand for those that are left out too. */
static bool sample_losses(double *losses, const struct reach_set *set, const struct bags *bags,
                          const struct reach_args *args, struct error *err)
{
    size_t strides[] = {divide_up(bags->count - bags->positives, SAMPLED_NEGATIVES),
                        divide_up(bags->positives, SAMPLED_POSITIVES)};
    size_t seen[2] = {0};

    for (size_t i = 0; i < bags->count; i++) {
        const struct bag *bag = &bags->list[i];
        size_t stride = strides[bag->positive];

        if (seen[bag->positive]++ % stride != 0)
            continue;
        add_losses(losses, set, bags, bag, args->head,
                   bag->weight * (double)stride / (double)bags->positives);
        if (!pass_report(args->progress, i + 1, bags->count, err))
            return false;
    }
    return true;
}

/* By the softmax of their losses, which are overwritten. */
static void mix_rows(struct probe *probe, const struct coverage_head *head, double *losses)
{
    double least = INFINITY, total = 0;

    for (size_t row = 0; row < head->count; row++)
        least = fmin(least, losses[row]);
    for (size_t row = 0; row < head->count; row++) {
        losses[row] = exp((least - losses[row]) / temperature);
        total += losses[row];
    }
    for (size_t row = 0; row < head->count; row++)
        add_row(probe, head, row, (float)(losses[row] / total));
}

/* A head knows neither files nor clones, unless it is older and has a row for each clone. */
static bool find_row(const struct coverage_head *head, const char *target, size_t *row)
{
    struct span wanted = function_name_parse(target, strlen(target)).function;

    for (*row = 0; *row < head->count; ++*row) {
        const char *name = head->names[*row];

        if (strncmp(name, target + wanted.start, span_length(wanted)) == 0 &&
            span_length(function_name_parse(name, strlen(name)).function) == span_length(wanted))
            return true;
    }
    return false;
}

bool reach_prior(struct probe *probe, const struct reach_set *set, const struct bags *bags,
                 const struct reach_args *args, size_t step, struct error *err)
{
    size_t own;

    if (args->targets && find_row(args->head, args->targets[step], &own)) {
        add_row(probe, args->head, own, 1);
        return true;
    }

    double *losses = memory_new(args->head->count, sizeof *losses, err);
    bool ok = losses && sample_losses(losses, set, bags, args, err);
    if (ok)
        mix_rows(probe, args->head, losses);
    free(losses);
    return ok;
}
