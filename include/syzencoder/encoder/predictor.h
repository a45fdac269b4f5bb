/* The head that predicts masked tokens: a linear, GELU, a norm, and a logit for every word. */
#pragma once

#include "syzencoder/kernels/backend.h"
#include "syzencoder/model/weights.h"

/* What these point to is the caller's, and must outlive the predictor. */
struct predictor_parts {
    const struct model_config *config;
    struct predictor_weights weights, gradients; /* the gradients only for going backward */
    const float *words;
    float *word_gradients;
};

/* The rows of a batch whose tokens are to be predicted, and those tokens. */
struct blanks {
    size_t *rows;
    uint32_t *ids;
    size_t count;
};

struct predictor;

/* `rows` is the most blanks that it will be given. */
struct predictor *predictor_new(const struct predictor_parts *parts, size_t rows,
                                struct error *err);
void predictor_free(struct predictor *predictor);

/* Adds the blanks' cross-entropies to `*loss`. `states` is [tokens][hidden]. */
bool predictor_measure(struct predictor *predictor, struct core *core, double *loss,
                       const float *states, const struct blanks *blanks, struct error *err);

/*
 * The same, and then backward from `weight` times that sum: it adds to the weights' gradients, and
 * replaces the `tokens` rows of `states` with theirs.
 */
bool predictor_learn(struct predictor *predictor, struct core *core, double *loss, float *states,
                     size_t tokens, const struct blanks *blanks, float weight, struct error *err);
