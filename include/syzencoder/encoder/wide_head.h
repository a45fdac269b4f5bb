/* The matmuls of a linear head with thousands of outputs, on the host's threads. */
#pragma once

#include "syzencoder/encoder/device.h"
#include "syzencoder/model/weights.h"

/* What these point to is the caller's. */
struct wide_head {
    struct device *device;
    struct plain_linear weights, gradients;
    float *inputs, *input_gradients; /* [rows][inputs] */
    float *logits;                   /* [rows][outputs] */
};

bool wide_head_forward(const struct wide_head *head, size_t rows, struct error *err);

/* The caller has replaced the logits with their gradient. Adds to all three other gradients. */
bool wide_head_backward(const struct wide_head *head, size_t rows, struct error *err);
