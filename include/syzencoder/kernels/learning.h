/* Operations that only training needs. */
#pragma once

#include "syzencoder/kernels/backend.h"

#include <stdint.h>

void gelu_forward(struct compute_context *ctx, float *out, const float *in, size_t count);

/* Turns `gradient` from that of the output to that of `in`, in place. */
void gelu_backward(struct compute_context *ctx, float *gradient, const float *in, size_t count);

struct cross_entropy {
    float *losses;           /* [rows] */
    float *logits;           /* [rows][classes]: replaced by the gradient of weight × loss */
    const float *bias;       /* [classes]: added to the logits first */
    const uint32_t *targets; /* [rows] */
    size_t rows, classes;
    float weight;
};

void cross_entropy(struct compute_context *ctx, const struct cross_entropy *args);

/* One step of AdamW, with the bias corrections already computed. */
struct adamw {
    float *values;
    float *gradients; /* are left zeroed */
    float *first_moments, *second_moments;
    size_t count;
    float gradient_scale;
    float beta1, beta2, epsilon;
    float shrink;       /* 1 - rate × decay */
    float first_scale;  /* rate / (1 - beta1^step) */
    float second_scale; /* 1 / (1 - beta2^step) */
};

void adamw_update(struct compute_context *ctx, const struct adamw *step);
