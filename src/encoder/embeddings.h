/* From token ids to the first layer's input. */
#pragma once

#include "syzencoder/encoder/batch.h"
#include "syzencoder/model/weights.h"

struct embedding {
    const struct model_config *config;
    const struct embedding_weights *weights;
    const struct batch *batch;
    float *sums; /* [rows][hidden]: before the norm. May be `out` if nothing goes backward. */
};

void embeddings_forward(struct compute_context *ctx, const struct embedding *embedding, float *out);

/* Adds to `gradients` what the output's `gradient` asks of each weight, and overwrites it. */
void embeddings_backward(struct compute_context *ctx, const struct embedding *embedding,
                         const struct embedding_weights *gradients, float *gradient,
                         float *scratch);
