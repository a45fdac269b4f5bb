#include "scoring.h"

#include <stdlib.h>

static double along(const double *direction, const float *vector, size_t width)
{
    double sum = 0;

    for (size_t k = 0; k < width; k++)
        sum += direction[k] * vector[k];
    return sum;
}

bool attribute_by_projection(struct attribution *out, struct target target, const float *states,
                             size_t count, struct error *err)
{
    size_t width = target.width;
    float *pooled = memory_new(width, sizeof *pooled, err);
    double *direction = memory_new(width, sizeof *direction, err);
    bool ok = pooled && direction;

    if (ok) {
        floats_mean(pooled, states, count, width);
        settle_target(&target, out, pooled);
        out->baseline_score = target_linear_form(&target, direction, pooled);
        out->score = along(direction, pooled, width) + out->baseline_score;
        for (size_t i = 0; i < count; i++)
            out->scores[i] = (float)(along(direction, states + i * width, width) / (double)count);
        ok = measure_delta(out, count, err);
    }
    free(pooled);
    free(direction);
    return ok;
}
