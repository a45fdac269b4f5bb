#include "trainer.h"

#include <math.h>
#include <stdlib.h>

static double ratio(size_t part, size_t whole)
{
    return whole > 0 ? (double)part / (double)whole : 0;
}

struct label_metrics metrics_of_label(const struct metrics *metrics, size_t label)
{
    size_t labels = metrics->label_count, correct = metrics->confusion[label * labels + label];
    size_t actual = 0, predicted = 0;

    for (size_t other = 0; other < labels; other++) {
        actual += metrics->confusion[label * labels + other];
        predicted += metrics->confusion[other * labels + label];
    }
    return (struct label_metrics){ratio(correct, predicted), ratio(correct, actual),
                                  ratio(2 * correct, actual + predicted), actual + predicted > 0};
}

double metrics_macro_f1(const struct metrics *metrics)
{
    double sum = 0;
    size_t count = 0;

    for (size_t label = 0; label < metrics->label_count; label++) {
        struct label_metrics own = metrics_of_label(metrics, label);

        sum += own.f1;
        count += own.seen;
    }
    return count > 0 ? sum / (double)count : 0;
}

bool objective_evaluate(struct objective *objective, struct metrics *metrics,
                        const struct encoder *encoder, uint64_t seed, struct examples examples,
                        struct pass_callback after_pass, struct error *err)
{
    if (!objective)
        return false;

    struct device *device = encoder->device;
    struct workspace *workspace = workspace_new(device, device->training_tokens, err);
    float *states =
        memory_new(device->training_tokens, device->config->hidden * sizeof(float), err);
    bool ok = workspace && states && metrics_init(metrics, objective, examples, err);

    for (size_t done = 0; ok && done < examples.count;) {
        struct batch *batch = &workspace->batch;
        struct pass pass = {examples_fill_batch(examples, done, batch, SIZE_MAX), batch,
                            .states = states};

        done += pass.examples.count;
        if (objective->mask)
            objective->mask(objective, &pass, seed);
        ok = encoder_forward(encoder, workspace, (struct forward_args){.states = states}, err) &&
             objective->score(objective, metrics, &pass, 0, err) &&
             pass_report(after_pass, done, examples.count, err);
    }
    objective->free(objective);
    free(states);
    workspace_free(workspace);
    return ok &&
           (isfinite(metrics_loss(metrics)) || error_set(err, ERROR_SYSTEM, NOT_FINITE_MESSAGE));
}
