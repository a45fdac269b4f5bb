/* The head that predicts masked tokens: a linear, GELU, a norm, and a logit for every word. */
#pragma once

#include "syzencoder/kernels/backend.h"
#include "syzencoder/model/weights.h"

/* What these point to is the caller's, and must outlive the predictor. */
struct mlm_head_parts {
    const struct model_config *config;
    struct mlm_head_weights weights, gradients; /* the gradients only for going backward */
    const float *words;
    float *word_gradients;
};

/* The rows of a batch whose tokens are to be predicted, and those tokens. */
struct masked_positions {
    size_t *rows;
    uint32_t *ids;
    size_t count;
};

struct mlm_head;

/* `rows` is the most blanks that it will be given. */
struct mlm_head *mlm_head_new(const struct mlm_head_parts *parts, size_t rows, struct error *err);
void mlm_head_free(struct mlm_head *predictor);

/* Adds the blanks' cross-entropies to `*loss`. `states` is [tokens][hidden]. */
bool mlm_head_measure(struct mlm_head *predictor, struct compute_context *ctx, double *loss,
                      const float *states, const struct masked_positions *blanks,
                      struct error *err);

/*
 * The same, and then backward from `weight` times that sum: it adds to the weights' gradients, and
 * replaces the `tokens` rows of `states` with theirs.
 */
bool mlm_head_learn(struct mlm_head *predictor, struct compute_context *ctx, double *loss,
                    float *states, size_t tokens, const struct masked_positions *blanks,
                    float weight, struct error *err);
