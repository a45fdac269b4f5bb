/* The masked-language head: a linear, GELU, a norm, and a logit for every word. Runs on the CPU. */
#pragma once

#include "syzencoder/encoder/device.h"
#include "syzencoder/model/weights.h"

/* What these point to is the caller's, and must outlive the head. */
struct mlm_head_parameters {
    struct mlm_head_weights weights, gradients; /* the gradients only for going backward */
    const float *words;                         /* [vocabulary][hidden]: the tied embeddings */
    float *word_gradients;
};

/* The rows of a batch whose tokens are to be predicted, and those tokens. */
struct masked_positions {
    size_t *rows;
    uint32_t *ids;
    size_t count;
};

struct mlm_head;

/* It takes up to the device's training_tokens at a time. */
struct mlm_head *mlm_head_new(struct device *device, const struct mlm_head_parameters *parameters,
                              struct error *err);
void mlm_head_free(struct mlm_head *head);

/* Adds the cross-entropy at each masked position to `*loss`. `states` is [tokens][hidden]. */
bool mlm_head_measure(struct mlm_head *head, double *loss, const float *states,
                      const struct masked_positions *masked, struct error *err);

/*
 * The same, and then backward from `weight` times that sum: it adds to the weights' gradients, and
 * replaces the `tokens` rows of `states` with theirs.
 */
bool mlm_head_learn(struct mlm_head *head, double *loss, float *states, size_t tokens,
                    const struct masked_positions *masked, float weight, struct error *err);
