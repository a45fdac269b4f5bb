/*
 * What a waypoint believes before it learns. A coverage head has seen far more of the kernel than
 * one target's positives show, and even a function that it has no row for is reached together with
 * some that it has.
 */
#include "fitting.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/formats/functions.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLED_POSITIVES = 64, SAMPLED_NEGATIVES = 256, MOST_SAMPLED_CALLS = 64 };
enum { ROWS_PER_REPORT = 32 };

static const double largest_loss = 7;  /* of a bag, so that no row is lost over one outlier */
static const double temperature = 0.2; /* of the mixture, in loss for each positive */
static const double hopeless = 3; /* a row this far behind gets under a millionth of the mixture */

static void add_row(struct probe *probe, const struct coverage_head *head, size_t row, float share)
{
    for (size_t k = 0; k < head->width; k++)
        probe->weights[k] += share * head->weights[row * head->width + k];
    probe->bias += share * head->bias[row];
}

static double bag_loss(const struct reach_set *set, const struct bags *bags, const struct bag *bag,
                       const struct coverage_head *head, size_t row)
{
    size_t end = min_size(bag->members.end, bag->members.start + MOST_SAMPLED_CALLS);
    float peak = -INFINITY;

    for (size_t i = bag->members.start; i < end; i++)
        peak = at_least(peak,
                        reach_dot(head->weights + row * head->width,
                                  reach_vector(set, bags->calls[bags->members[i]]), head->width));
    peak += head->bias[row];
    return bag->weight * fmin(log1p(exp((double)(bag->positive ? -peak : peak))), largest_loss);
}

/* Takes evenly spread bags of one label. Their weights make them stand for the others too. */
static size_t sample_bags(struct bag *sample, const struct bags *bags, bool positive, size_t most)
{
    size_t stride = divide_up(positive ? bags->positives : bags->count - bags->positives, most);
    size_t seen = 0, count = 0;

    for (const struct bag *bag = bags->list; bag < bags->list + bags->count; bag++) {
        if (bag->positive == positive && seen++ % stride == 0) {
            sample[count] = *bag;
            sample[count++].weight *= (float)stride / (float)bags->positives;
        }
    }
    return count;
}

/* The positives come first, since they rule out most rows. */
static bool sample_losses(double *losses, const struct reach_set *set, const struct bags *bags,
                          const struct reach_args *args, struct error *err)
{
    struct bag sample[SAMPLED_POSITIVES + SAMPLED_NEGATIVES];
    size_t count = sample_bags(sample, bags, true, SAMPLED_POSITIVES);
    double least = INFINITY;

    count += sample_bags(sample + count, bags, false, SAMPLED_NEGATIVES);
    for (size_t row = 0; row < args->head->count; row++) {
        for (size_t i = 0; i < count && losses[row] < least + hopeless; i++)
            losses[row] += bag_loss(set, bags, &sample[i], args->head, row);
        least = fmin(least, losses[row]);
        if (row % ROWS_PER_REPORT == 0 && !pass_report(args->progress, row, args->head->count, err))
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
bool reach_head_row(const struct coverage_head *head, const char *target, size_t *row)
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

static bool find_row(const struct reach_args *args, size_t waypoint, size_t *row)
{
    return args->targets && reach_head_row(args->head, args->targets[waypoint], row);
}

bool reach_prior_is_guess(const struct reach_args *args, size_t waypoint)
{
    return !args->no_encoder && args->head && args->head->count > 0 &&
           !find_row(args, waypoint, &(size_t){0});
}

bool reach_prior(struct probe *probe, const struct reach_set *set, const struct bags *bags,
                 const struct reach_args *args, size_t waypoint, struct error *err)
{
    size_t own;

    if (find_row(args, waypoint, &own)) {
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
