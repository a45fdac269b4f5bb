#include "layer.h"

#include "syzencoder/base/floats.h"

#include <assert.h>

void embeddings_forward(struct compute_context *ctx, struct embeddings_args args, float *out)
{
    const struct embedding_weights *tables = args.weights;
    const struct batch *batch = args.batch;
    struct norm norm = norm_from(args.config, &tables->norm);
    size_t hidden = args.config->hidden;

    for (const struct span *s = batch->sequences; s < batch->sequences + batch->count; s++) {
        assert(span_length(*s) <= args.config->max_tokens);
        for (size_t row = s->start, next = args.config->first_position; row < s->end; row++) {
            uint32_t id = batch->ids[row];
            const float *word = tables->words + id * hidden;
            const float *position =
                tables->positions + next_position(args.config, &next, id) * hidden;
            float *sum = args.sums + row * hidden;

#pragma omp simd
            for (size_t k = 0; k < hidden; k++)
                sum[k] = word[k] + tables->token_types[k] + position[k];
        }
    }
    norm_forward(ctx, &norm, &(struct norm_args){out, args.sums, .rows = batch->tokens});
    dropout_apply(ctx, args.dropout, out, out, batch->tokens, hidden);
    clear_padding(out, hidden, batch);
}

void embeddings_backward(struct compute_context *ctx, struct embeddings_args args,
                         const struct embedding_weights *gradients, float *gradient, float *scratch)
{
    const struct batch *batch = args.batch;
    struct norm norm = norm_from(args.config, &args.weights->norm);
    size_t hidden = args.config->hidden;

    dropout_apply(ctx, args.dropout, gradient, gradient, batch->tokens, hidden);
    norm_backward(ctx, &norm,
                  &(struct norm_backward_args){gradient, args.sums, batch->tokens,
                                               gradients->norm.gain, gradients->norm.bias,
                                               scratch});
    for (const struct span *s = batch->sequences; s < batch->sequences + batch->count; s++) {
        for (size_t row = s->start, next = args.config->first_position; row < s->end; row++) {
            uint32_t id = batch->ids[row];
            size_t position = next_position(args.config, &next, id);

            /* As in PyTorch, the padding token's own rows learn nothing from being looked up. */
            if (id != args.config->pad_token)
                floats_add(gradients->words + id * hidden, gradient + row * hidden, hidden);
            if (position >= args.config->first_position)
                floats_add(gradients->positions + position * hidden, gradient + row * hidden,
                           hidden);
            floats_add(gradients->token_types, gradient + row * hidden, hidden);
        }
    }
}
