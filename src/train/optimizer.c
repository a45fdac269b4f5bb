/* AdamW with clipping, on a cosine schedule after a linear warm-up: all as in PyTorch. */
#include "trainer.h"

#include "syzencoder/base/floats.h"

#include <math.h>

static const double beta1 = 0.9, beta2 = 0.98, epsilon = 1e-8;

double optimizer_learning_rate(const struct hyperparameters *h, size_t step)
{
    double warmup = ceil(h->warmup * (double)h->steps);

    if ((double)step < warmup)
        return h->learning_rate * (double)step / warmup;

    double progress = ((double)step - warmup) / fmax((double)h->steps - warmup, 1);
    return h->learning_rate * (1 + cos(M_PI * progress)) / 2;
}

static double gradient_norm(const struct trainer *trainer)
{
    double sum = 0;

    for (const struct parameter_group *group = &trainer->groups[trainer->first_trainable];
         group <= trainer->head; group++)
        sum += floats_dot(group->gradients, group->gradients, group->layout.floats);
    return sqrt(sum);
}

/* Only matrices decay: the vectors are the biases and the norms. */
static void update_group(const struct parameter_group *group, struct learner *learner,
                         struct adamw update)
{
    float shrink = update.shrink;

    for (size_t i = 0; i < group->layout.count; i++) {
        const struct group_tensor *tensor = &group->layout.tensors[i];

        update.values = group->values + tensor->offset;
        update.gradients = group->gradients + tensor->offset;
        update.first_moments = group->first_moments + tensor->offset;
        update.second_moments = group->second_moments + tensor->offset;
        update.count = shape_size(tensor->shape);
        update.shrink = tensor->shape.rank == 2 ? shrink : 1;
        learner_adamw(learner, &update);
    }
}

bool optimizer_step(struct trainer *trainer)
{
    const struct hyperparameters *h = &trainer->hyperparameters;
    size_t step = trainer->state.step;
    double norm = gradient_norm(trainer), rate = optimizer_learning_rate(h, step);
    struct adamw update = {
        .gradient_scale = h->clip > 0 ? (float)fmin(h->clip / (norm + 1e-6), 1) : 1,
        .beta1 = (float)beta1,
        .beta2 = (float)beta2,
        .epsilon = (float)epsilon,
        .shrink = (float)(1 - rate * h->weight_decay),
        .first_scale = (float)(rate / (1 - pow(beta1, (double)step + 1))),
        .second_scale = (float)(1 / (1 - pow(beta2, (double)step + 1))),
    };

    if (!isfinite(norm))
        return false;
    for (const struct parameter_group *group = &trainer->groups[trainer->first_trainable];
         group <= trainer->head; group++)
        update_group(group, trainer->learner, update);
    return true;
}
