#include "embeddings.h"

#include "layer.h"

#include "syzencoder/base/floats.h"

#include <assert.h>

/* RoBERTa does not count its padding token, even where the text spells it out. */
static bool is_counted(const struct model_config *config, uint32_t id)
{
    return id + 1 != config->first_position;
}

static struct norm norm_of(const struct embedding *embedding)
{
    return norm_from(embedding->config, &embedding->weights->norm);
}

static void sum_sequence(const struct embedding *embedding, struct span rows)
{
    const struct model_config *config = embedding->config;
    const struct embedding_weights *tables = embedding->weights;
    size_t hidden = config->hidden;
    size_t next = config->first_position;

    assert(span_length(rows) <= config->max_tokens);
    for (size_t row = rows.start; row < rows.end; row++) {
        uint32_t id = embedding->batch->ids[row];
        const float *position = tables->positions + (is_counted(config, id) ? next++ : id) * hidden;
        const float *word = tables->words + id * hidden;
        float *out = embedding->sums + row * hidden;

#pragma omp simd
        for (size_t k = 0; k < hidden; k++)
            out[k] = word[k] + tables->token_types[k] + position[k];
    }
}

void embeddings_forward(struct compute_context *ctx, const struct embedding *embedding, float *out)
{
    const struct batch *batch = embedding->batch;
    struct norm norm = norm_of(embedding);

    for (size_t i = 0; i < batch->count; i++)
        sum_sequence(embedding, batch->sequences[i]);
    norm_forward(ctx, &norm,
                 &(struct norm_args){.out = out, .in = embedding->sums, .rows = batch->tokens});
    clear_padding(out, embedding->config->hidden, batch);
}

/* As in PyTorch, the padding token's own rows learn nothing from being looked up. */
static void spread_sequence(const struct embedding *embedding,
                            const struct embedding_weights *tables, const float *gradient,
                            struct span rows)
{
    const struct model_config *config = embedding->config;
    size_t hidden = config->hidden;
    size_t next = config->first_position;

    for (size_t row = rows.start; row < rows.end; row++) {
        uint32_t id = embedding->batch->ids[row];

        if (id != config->pad_token)
            floats_add(tables->words + id * hidden, gradient + row * hidden, hidden);
        if (is_counted(config, id))
            floats_add(tables->positions + next++ * hidden, gradient + row * hidden, hidden);
        floats_add(tables->token_types, gradient + row * hidden, hidden);
    }
}

void embeddings_backward(struct compute_context *ctx, const struct embedding *embedding,
                         const struct embedding_weights *gradients, float *gradient, float *scratch)
{
    const struct batch *batch = embedding->batch;
    struct norm norm = norm_of(embedding);

    norm_backward(ctx, &norm,
                  &(struct norm_backward_args){gradient, embedding->sums, batch->tokens,
                                               gradients->norm.gain, gradients->norm.bias,
                                               scratch});
    for (size_t i = 0; i < batch->count; i++)
        spread_sequence(embedding, gradients, gradient, batch->sequences[i]);
}
