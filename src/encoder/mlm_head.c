#include "syzencoder/encoder/mlm_head.h"

#include "layer.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/kernels/gemm.h"
#include "syzencoder/kernels/learning.h"

#include <stdlib.h>
#include <string.h>

/* Blanks go this many at a time, which bounds the logits: 50 MB with 49,000 words. */
enum { BAND = 256 };

struct mlm_head {
    struct mlm_head_parts parts;
    struct pages memory;
    float *gathered;                                 /* [rows][hidden]: the blanks' states */
    float *transformed, *activated, *normed, *spare; /* [BAND][hidden] */
    float *logits;                                   /* [BAND][vocabulary] */
};

struct mlm_head *mlm_head_new(const struct mlm_head_parts *parts, size_t rows, struct error *err)
{
    size_t hidden = parts->config->hidden;
    size_t floats = rows * hidden + BAND * (4 * hidden + parts->config->vocabulary);
    struct mlm_head *predictor = memory_new(1, sizeof *predictor, err);

    if (!predictor || !pages_map(&predictor->memory, floats, sizeof(float), err)) {
        free(predictor);
        return NULL;
    }
    predictor->parts = *parts;
    predictor->gathered = predictor->memory.start;
    predictor->transformed = predictor->gathered + rows * hidden;
    predictor->activated = predictor->transformed + BAND * hidden;
    predictor->normed = predictor->activated + BAND * hidden;
    predictor->spare = predictor->normed + BAND * hidden;
    predictor->logits = predictor->spare + BAND * hidden;
    return predictor;
}

void mlm_head_free(struct mlm_head *predictor)
{
    if (predictor)
        pages_unmap(&predictor->memory);
    free(predictor);
}

struct band {
    const struct mlm_head *predictor;
    struct compute_context *ctx;
    float *states; /* which going backward turns into their gradient */
    const uint32_t *ids;
    size_t rows;
    struct error *err;
};

/* out = in × weightsᵀ, or out = in × weights when `backward`. */
static bool multiply(const struct band *band, float *out, const float *in, const float *weights,
                     size_t outputs, bool backward)
{
    size_t inputs = band->predictor->parts.config->hidden;
    struct gemm product = {
        .out = out,
        .left = {in, false},
        .right = {weights, !backward},
        .rows = band->rows,
        .columns = backward ? inputs : outputs,
        .depth = backward ? outputs : inputs,
    };

    return gemm(band->ctx, &product, band->err);
}

/* Leaves the logits' gradient in their place. */
static bool forward(const struct band *band, double *loss, float weight)
{
    const struct mlm_head *p = band->predictor;
    const struct mlm_head_weights *weights = &p->parts.weights;
    size_t hidden = p->parts.config->hidden, vocabulary = p->parts.config->vocabulary;
    struct norm norm = norm_from(p->parts.config, &weights->norm);
    float losses[BAND];

    if (!multiply(band, p->transformed, band->states, weights->transform.weights, hidden, false))
        return false;
    for (size_t row = 0; row < band->rows; row++)
        floats_add(p->transformed + row * hidden, weights->transform.bias, hidden);
    gelu_of(band->ctx, p->activated, p->transformed, band->rows * hidden);
    norm_forward(band->ctx, &norm,
                 &(struct norm_args){p->normed, p->activated, .rows = band->rows});
    if (!multiply(band, p->logits, p->normed, p->parts.words, vocabulary, false))
        return false;
    cross_entropy(band->ctx, &(struct cross_entropy){losses, p->logits, weights->bias, band->ids,
                                                     band->rows, vocabulary, weight});
    for (size_t row = 0; row < band->rows; row++)
        *loss += losses[row];
    return true;
}

static bool backward(const struct band *band)
{
    const struct mlm_head *p = band->predictor;
    const struct mlm_head_weights *weights = &p->parts.weights, *gradients = &p->parts.gradients;
    size_t hidden = p->parts.config->hidden, vocabulary = p->parts.config->vocabulary;
    struct plain_linear decoder = {p->parts.word_gradients, gradients->bias, vocabulary, hidden};
    struct norm norm = norm_from(p->parts.config, &weights->norm);
    float *gradient = p->normed;

    if (!add_linear_gradient(band->ctx, &decoder, p->logits, p->normed, band->rows, band->err) ||
        !multiply(band, gradient, p->logits, p->parts.words, vocabulary, true))
        return false;
    norm_backward(band->ctx, &norm,
                  &(struct norm_backward_args){gradient, p->activated, band->rows,
                                               gradients->norm.gain, gradients->norm.bias,
                                               .scratch = p->spare});
    gelu_gradient(band->ctx, gradient, p->transformed, band->rows * hidden);
    return add_linear_gradient(band->ctx, &gradients->transform, gradient, band->states, band->rows,
                               band->err) &&
           multiply(band, band->states, gradient, weights->transform.weights, hidden, true);
}

/* A `weight` of zero goes forward only. */
static bool run(struct mlm_head *predictor, struct compute_context *ctx, double *loss,
                const float *states, const struct masked_positions *blanks, float weight,
                struct error *err)
{
    size_t hidden = predictor->parts.config->hidden;

    for (size_t i = 0; i < blanks->count; i++)
        memcpy(predictor->gathered + i * hidden, states + blanks->rows[i] * hidden,
               hidden * sizeof *states);
    for (size_t first = 0; first < blanks->count; first += BAND) {
        struct band band = {predictor,
                            ctx,
                            predictor->gathered + first * hidden,
                            blanks->ids + first,
                            min_size(BAND, blanks->count - first),
                            err};

        if (!forward(&band, loss, weight) || (weight > 0 && !backward(&band)))
            return false;
    }
    return true;
}

bool mlm_head_measure(struct mlm_head *predictor, struct compute_context *ctx, double *loss,
                      const float *states, const struct masked_positions *blanks, struct error *err)
{
    return run(predictor, ctx, loss, states, blanks, 0, err);
}

bool mlm_head_learn(struct mlm_head *predictor, struct compute_context *ctx, double *loss,
                    float *states, size_t tokens, const struct masked_positions *blanks,
                    float weight, struct error *err)
{
    size_t hidden = predictor->parts.config->hidden;

    if (!run(predictor, ctx, loss, states, blanks, weight, err))
        return false;
    memset(states, 0, tokens * hidden * sizeof *states);
    for (size_t i = 0; i < blanks->count; i++)
        memcpy(states + blanks->rows[i] * hidden, predictor->gathered + i * hidden,
               hidden * sizeof *states);
    return true;
}
