/* What both methods of attribution do with their target and their result. */
#pragma once

#include "syzencoder/base/floats.h"
#include "syzencoder/encoder/attribution.h"

#include <math.h>

/* Fills in what the target left to the input: its predicted label, or itself as the reference. */
static inline void settle_target(struct target *target, struct attribution *out,
                                 const float *pooled)
{
    double probabilities[HEAD_MOST_CLASSES];

    if (target->head) {
        out->predicted = head_predict(target->head, probabilities, pooled);
        out->label = target->label =
            target->label == LABEL_PREDICTED ? out->predicted : target->label;
    } else if (!target->reference) {
        target->reference = pooled;
    }
}

static inline bool measure_delta(struct attribution *out, size_t count, struct error *err)
{
    out->delta = attribution_sum(out, (struct span){0, count}) - (out->score - out->baseline_score);
    return isfinite(out->delta) || error_set(err, ERROR_SYSTEM, NOT_FINITE_MESSAGE);
}
