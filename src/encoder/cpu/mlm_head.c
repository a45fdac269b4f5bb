#include "syzencoder/encoder/mlm_head.h"

#include "layer.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/kernels/gemm.h"
#include "syzencoder/kernels/learning.h"

#include <stdlib.h>
#include <string.h>

/* Masked positions go this many at a time, which bounds the logits: 50 MB with 49,000 words. */
enum { BAND = 256 };

struct mlm_head {
    struct device *device;
    struct mlm_head_parameters parameters;
    struct pages memory;
    float *gathered; /* [rows][hidden]: the states at masked positions */
    float *transformed, *activated, *normed, *scratch; /* [BAND][hidden] */
    float *logits;                                     /* [BAND][vocabulary] */
};

struct mlm_head *mlm_head_new(struct device *device, const struct mlm_head_parameters *parameters,
                              struct error *err)
{
    size_t rows = device->training_tokens, hidden = device->config->hidden;
    size_t floats = rows * hidden + BAND * (4 * hidden + device->config->vocabulary);
    struct mlm_head *head = memory_new(1, sizeof *head, err);

    if (!head || !pages_map(&head->memory, floats, sizeof(float), err)) {
        free(head);
        return NULL;
    }
    head->device = device;
    head->parameters = *parameters;
    head->gathered = head->memory.start;
    head->transformed = head->gathered + rows * hidden;
    head->activated = head->transformed + BAND * hidden;
    head->normed = head->activated + BAND * hidden;
    head->scratch = head->normed + BAND * hidden;
    head->logits = head->scratch + BAND * hidden;
    return head;
}

void mlm_head_free(struct mlm_head *head)
{
    if (head)
        pages_unmap(&head->memory);
    free(head);
}

struct band {
    const struct mlm_head *head;
    struct compute_context *ctx;
    float *states; /* which going backward turns into their gradient */
    const uint32_t *ids;
    size_t rows;
    struct error *err;
};

/* out = in × weightsᵀ, or out = in × weights when `backward`. */
static bool matmul(const struct band *band, float *out, const float *in, const float *weights,
                   size_t outputs, bool backward)
{
    size_t inputs = band->head->device->config->hidden;
    struct gemm args = {
        .out = out,
        .left = {in, false},
        .right = {weights, !backward},
        .M = band->rows,
        .N = backward ? inputs : outputs,
        .K = backward ? outputs : inputs,
    };

    return gemm(band->ctx, &args, band->err);
}

/* Leaves the logits' gradient in their place. */
static bool band_forward(const struct band *band, double *loss, float weight)
{
    const struct mlm_head *p = band->head;
    const struct mlm_head_weights *weights = &p->parameters.weights;
    size_t hidden = p->device->config->hidden, vocabulary = p->device->config->vocabulary;
    struct norm norm = norm_from(p->device->config, &weights->norm);
    float losses[BAND];

    if (!matmul(band, p->transformed, band->states, weights->transform.weights, hidden, false))
        return false;
    for (size_t row = 0; row < band->rows; row++)
        floats_add(p->transformed + row * hidden, weights->transform.bias, hidden);
    gelu_forward(band->ctx, p->activated, p->transformed, band->rows * hidden);
    norm_forward(band->ctx, &norm,
                 &(struct norm_args){p->normed, p->activated, .rows = band->rows});
    if (!matmul(band, p->logits, p->normed, p->parameters.words, vocabulary, false))
        return false;
    cross_entropy(band->ctx, &(struct cross_entropy){losses, p->logits, weights->bias, band->ids,
                                                     band->rows, vocabulary, weight});
    for (size_t row = 0; row < band->rows; row++)
        *loss += losses[row];
    return true;
}

static bool band_backward(const struct band *band)
{
    const struct mlm_head *p = band->head;
    const struct mlm_head_weights *weights = &p->parameters.weights,
                                  *gradients = &p->parameters.gradients;
    size_t hidden = p->device->config->hidden, vocabulary = p->device->config->vocabulary;
    struct plain_linear decoder = {p->parameters.word_gradients, gradients->bias, vocabulary,
                                   hidden};
    struct norm norm = norm_from(p->device->config, &weights->norm);
    float *gradient = p->normed;

    if (!add_linear_gradient(band->ctx, &decoder, p->logits, p->normed, band->rows, band->err) ||
        !matmul(band, gradient, p->logits, p->parameters.words, vocabulary, true))
        return false;
    norm_backward(band->ctx, &norm,
                  &(struct norm_backward_args){gradient, p->activated, band->rows,
                                               gradients->norm.gain, gradients->norm.bias,
                                               .scratch = p->scratch});
    gelu_backward(band->ctx, gradient, p->transformed, band->rows * hidden);
    return add_linear_gradient(band->ctx, &gradients->transform, gradient, band->states, band->rows,
                               band->err) &&
           matmul(band, band->states, gradient, weights->transform.weights, hidden, true);
}

/* A `weight` of zero goes forward only. */
static bool mlm_head_run(struct mlm_head *head, double *loss, const float *states,
                         const struct masked_positions *masked, float weight, struct error *err)
{
    size_t hidden = head->device->config->hidden;

    for (size_t i = 0; i < masked->count; i++)
        memcpy(head->gathered + i * hidden, states + masked->rows[i] * hidden,
               hidden * sizeof *states);

    struct compute_context *ctx = compute_acquire(head->device->cpu);
    bool ok = true;

    for (size_t first = 0; ok && first < masked->count; first += BAND) {
        struct band band = {head,
                            ctx,
                            head->gathered + first * hidden,
                            masked->ids + first,
                            min_size(BAND, masked->count - first),
                            err};

        ok = band_forward(&band, loss, weight) && (weight == 0 || band_backward(&band));
    }
    compute_release(ctx);
    return ok;
}

bool mlm_head_measure(struct mlm_head *head, double *loss, const float *states,
                      const struct masked_positions *masked, struct error *err)
{
    return mlm_head_run(head, loss, states, masked, 0, err);
}

bool mlm_head_learn(struct mlm_head *head, double *loss, float *states, size_t tokens,
                    const struct masked_positions *masked, float weight, struct error *err)
{
    size_t hidden = head->device->config->hidden;

    if (!mlm_head_run(head, loss, states, masked, weight, err))
        return false;
    memset(states, 0, tokens * hidden * sizeof *states);
    for (size_t i = 0; i < masked->count; i++)
        memcpy(states + masked->rows[i] * hidden, head->gathered + i * hidden,
               hidden * sizeof *states);
    return true;
}
