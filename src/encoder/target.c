#include "syzencoder/encoder/target.h"

#include "syzencoder/base/floats.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static double class_logit(const struct head *head, size_t row, const float *pooled)
{
    return floats_dot(head->weights + row * head->width, pooled, head->width) + head->bias[row];
}

/* Near `pooled`, a maximum is the mean of just its largest class. */
static struct label as_mean(const struct head *head, size_t index, const float *pooled)
{
    struct label label = head->labels[index];

    if (label.reduction == REDUCE_MAX) {
        size_t *largest = label.classes;

        for (size_t *other = largest + 1; other < label.classes + label.class_count; other++) {
            if (class_logit(head, *other, pooled) > class_logit(head, *largest, pooled))
                largest = other;
        }
        label.classes = largest;
        label.class_count = 1;
    }
    return label;
}

static double label_logit(const struct head *head, size_t index, const float *pooled)
{
    struct label label = as_mean(head, index, pooled);
    double sum = 0;

    for (size_t i = 0; i < label.class_count; i++)
        sum += class_logit(head, label.classes[i], pooled);
    return sum / (double)label.class_count;
}

/* Adds `factor` times the gradient of the label's logit to `sum`, and returns the logit's bias. */
static double add_label(const struct head *head, double *sum, size_t index, double factor,
                        const float *pooled)
{
    struct label label = as_mean(head, index, pooled);
    double share = 1 / (double)label.class_count;
    double bias = 0;

    for (size_t i = 0; i < label.class_count; i++) {
        const float *weights = head->weights + label.classes[i] * head->width;

        for (size_t k = 0; k < head->width; k++)
            sum[k] += factor * share * weights[k];
        bias += share * head->bias[label.classes[i]];
    }
    return bias;
}

size_t head_predict(const struct head *head, double *probabilities, const float *pooled)
{
    size_t likeliest = 0;
    double total = 0;

    assert(head->label_count > 0);
    for (size_t i = 0; i < head->label_count; i++) {
        probabilities[i] = label_logit(head, i, pooled);
        if (probabilities[i] > probabilities[likeliest])
            likeliest = i;
    }

    double peak = probabilities[likeliest];
    for (size_t i = 0; i < head->label_count; i++) {
        probabilities[i] = exp(probabilities[i] - peak);
        total += probabilities[i];
    }
    for (size_t i = 0; i < head->label_count; i++)
        probabilities[i] /= total;
    return likeliest;
}

static void learn_class(const struct head *head, const struct head_gradients *gradients, size_t row,
                        float slope, const float *pooled)
{
    for (size_t k = 0; k < head->width; k++) {
        gradients->weights[row * head->width + k] += slope * pooled[k];
        gradients->pooled[k] += slope * head->weights[row * head->width + k];
    }
    gradients->bias[row] += slope;
}

double head_learn(const struct head *head, const struct head_gradients *gradients, size_t label,
                  double weight, const float *pooled)
{
    double probabilities[HEAD_MOST_CLASSES];

    head_predict(head, probabilities, pooled);
    memset(gradients->pooled, 0, head->width * sizeof *pooled);
    for (size_t i = 0; i < head->label_count; i++) {
        struct label mean = as_mean(head, i, pooled);
        double slope = weight * (probabilities[i] - (i == label)) / (double)mean.class_count;

        for (size_t j = 0; j < mean.class_count; j++)
            learn_class(head, gradients, mean.classes[j], (float)slope, pooled);
    }
    return cross_entropy_of(probabilities[label]);
}

static double probability(const struct target *target, double *gradient, const float *pooled)
{
    double probabilities[HEAD_MOST_CLASSES];

    head_predict(target->head, probabilities, pooled);
    memset(gradient, 0, target->width * sizeof *gradient);
    for (size_t i = 0; i < target->head->label_count; i++) {
        double slope = probabilities[target->label] * ((i == target->label) - probabilities[i]);

        add_label(target->head, gradient, i, slope, pooled);
    }
    return probabilities[target->label];
}

/* The floor is PyTorch's, and makes the similarity of a zero vector zero. */
static double length_of(const float *vector, size_t width)
{
    return fmax(sqrt(floats_dot(vector, vector, width)), 1e-8);
}

static double similarity(const struct target *target, double *gradient, const float *pooled)
{
    double length = length_of(pooled, target->width);
    double lengths = length * length_of(target->reference, target->width);
    double cosine = floats_dot(pooled, target->reference, target->width) / lengths;

    for (size_t k = 0; k < target->width; k++)
        gradient[k] = target->reference[k] / lengths - cosine * pooled[k] / (length * length);
    return cosine;
}

double target_value(const struct target *target, double *gradient, const float *pooled)
{
    return target->head ? probability(target, gradient, pooled)
                        : similarity(target, gradient, pooled);
}

double target_linear_form(const struct target *target, double *direction, const float *pooled)
{
    if (target->head) {
        memset(direction, 0, target->width * sizeof *direction);
        return add_label(target->head, direction, target->label, 1, pooled);
    }

    double lengths = length_of(pooled, target->width) * length_of(target->reference, target->width);
    for (size_t k = 0; k < target->width; k++)
        direction[k] = target->reference[k] / lengths;
    return 0;
}
