/* Layer normalisation of each row: out = (in - mean) / √(variance + epsilon) × gain + bias. */
#pragma once

#include "syzencoder/kernels/linear.h"

struct norm {
    const float *gain; /* [width] */
    const float *bias; /* [width] */
    size_t width;
    float epsilon;
};

struct norm_args {
    float *out; /* [rows][width]; may be `in` */
    const float *in;
    size_t rows;
    /* If the linear that reads `out` next is not f32, rows are converted while in cache. */
    const struct linear *reader;
    struct converted_rows *converted;
};

void norm_forward(struct compute_context *ctx, const struct norm *norm,
                  const struct norm_args *args);

struct norm_backward_args {
    float *gradient; /* [rows][width]: the output's gradient, replaced by the input's */
    const float *in;
    size_t rows;

    /* For training: the gradients to add to, and scratch of [rows][width]. Else NULL. */
    float *gain_gradient, *bias_gradient, *scratch;
};

void norm_backward(struct compute_context *ctx, const struct norm *norm,
                   const struct norm_backward_args *args);
