#include "syzencoder/encoder/wide_head.h"

#include "layer.h"

#include "syzencoder/kernels/gemm.h"

#include <string.h>

bool wide_head_forward(const struct wide_head *head, size_t rows, struct error *err)
{
    const struct plain_linear *linear = &head->weights;
    struct gemm product = {
        .out = head->logits,
        .left = {head->inputs, false},
        .right = {linear->weights, true},
        .M = rows,
        .N = linear->outputs,
        .K = linear->inputs,
        .accumulate = true,
    };

    for (size_t row = 0; row < rows; row++)
        memcpy(head->logits + row * linear->outputs, linear->bias, linear->outputs * sizeof(float));

    struct compute_context *ctx = compute_acquire(head->device->cpu);
    bool ok = gemm(ctx, &product, err);
    compute_release(ctx);
    return ok;
}

bool wide_head_backward(const struct wide_head *head, size_t rows, struct error *err)
{
    struct gemm product = {
        .out = head->input_gradients,
        .left = {head->logits, false},
        .right = {head->weights.weights, false},
        .M = rows,
        .N = head->weights.inputs,
        .K = head->weights.outputs,
        .accumulate = true,
    };
    struct compute_context *ctx = compute_acquire(head->device->cpu);
    bool ok = add_linear_gradient(ctx, &head->gradients, head->logits, head->inputs, rows, err) &&
              gemm(ctx, &product, err);

    compute_release(ctx);
    return ok;
}
