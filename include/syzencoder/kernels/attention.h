/* Multi-head self-attention over sequences that lie end to end. No sequence sees another. */
#pragma once

#include "syzencoder/base/span.h"
#include "syzencoder/kernels/dropout.h"

struct attention {
    const float *qkv;             /* [rows][3][heads][head_size]: queries, keys, values */
    const struct span *sequences; /* the rows of each */
    size_t sequence_count;
    size_t heads;
    size_t head_size;
    struct dropout dropout; /* of the probabilities */
    bool approximate;       /* the forward pass may multiply in 16-bit integers */
    bool coarse;            /* and its queries and keys may be bytes */
};

/* `out` is [rows][heads][head_size]. Rows in no sequence are left alone, here and below. */
void attention_forward(struct compute_context *ctx, float *out, const struct attention *attention);

/* `qkv_gradient` is shaped like `qkv`, and `out_gradient` like `out`. */
void attention_backward(struct compute_context *ctx, float *qkv_gradient, const float *out_gradient,
                        const struct attention *attention);
