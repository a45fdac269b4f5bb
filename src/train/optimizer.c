#include "optimizer.h"

#include "syzencoder/base/floats.h"

#include <math.h>

static const double beta1 = 0.9, beta2 = 0.98, epsilon = 1e-8;

double optimizer_rate(const struct recipe *recipe, size_t step)
{
    double warmup = ceil(recipe->warmup * (double)recipe->steps);

    if ((double)step < warmup)
        return recipe->learning_rate * (double)step / warmup;

    double progress = ((double)step - warmup) / fmax((double)recipe->steps - warmup, 1);
    return recipe->learning_rate * (1 + cos(M_PI * progress)) / 2;
}

static double gradient_length(const struct parameters *parameters)
{
    double squares = 0;

    for (const struct group *group = parameters->first; group; group = group->next) {
        const float *gradients = group_plane(group, PLANE_GRADIENTS);

        squares += group->learns ? floats_dot(gradients, gradients, group->part.floats) : 0;
    }
    return sqrt(squares);
}

/* Only matrices decay: the vectors are the biases and the norms. */
static void update_group(const struct group *group, struct learner *learner, struct adamw step)
{
    float shrink = step.shrink;

    for (size_t i = 0; i < group->part.count; i++) {
        const struct group_tensor *tensor = &group->part.tensors[i];

        step.values = group_plane(group, PLANE_VALUES) + tensor->offset;
        step.gradients = group_plane(group, PLANE_GRADIENTS) + tensor->offset;
        step.means = group_plane(group, PLANE_MEANS) + tensor->offset;
        step.squares = group_plane(group, PLANE_SQUARES) + tensor->offset;
        step.count = shape_size(tensor->shape);
        step.shrink = tensor->shape.rank == 2 ? shrink : 1;
        learner_adamw(learner, &step);
    }
}

bool optimizer_step(struct parameters *parameters, struct learner *learner,
                    const struct recipe *recipe, size_t step, struct error *err)
{
    double length = gradient_length(parameters);
    double rate = optimizer_rate(recipe, step);
    struct adamw update = {
        .gradient_scale = recipe->clip > 0 ? (float)fmin(recipe->clip / (length + 1e-6), 1) : 1,
        .beta1 = (float)beta1,
        .beta2 = (float)beta2,
        .epsilon = (float)epsilon,
        .shrink = (float)(1 - rate * recipe->weight_decay),
        .mean_scale = (float)(rate / (1 - pow(beta1, (double)step + 1))),
        .square_scale = (float)(1 / (1 - pow(beta2, (double)step + 1))),
    };

    if (!isfinite(length))
        return error_set(err, ERROR_SYSTEM, DIVERGED_MESSAGE, step + 1);
    for (const struct group *group = parameters->first; group; group = group->next) {
        if (group->learns)
            update_group(group, learner, update);
    }
    return true;
}
