#include "layer.h"

#include "syzencoder/kernels/attention.h"
#include "syzencoder/kernels/gemm.h"

#include <string.h>

void clear_padding(float *matrix, size_t width, const struct batch *batch)
{
    size_t padding = batch_rows(batch) - batch->tokens;

    memset(matrix + batch->tokens * width, 0, padding * width * sizeof *matrix);
}

bool add_linear_gradient(struct compute_context *ctx, const struct plain_linear *gradients,
                         const float *out_gradient, const float *in, size_t rows, struct error *err)
{
    struct gemm product = {
        .out = gradients->weights,
        .left = {out_gradient, true},
        .right = {in, false},
        .rows = gradients->outputs,
        .columns = gradients->inputs,
        .depth = rows,
        .accumulate = true,
    };

    add_column_sums(ctx, gradients->bias, out_gradient, rows, gradients->outputs);
    return gemm(ctx, &product, err);
}

/* One call of a layer, forward or backward. */
struct pass {
    struct compute_context *ctx;
    const struct layer *layer;
    const struct activations *a;
    const struct gradients *g;
    struct error *err;
};

static bool apply(const struct pass *pass, enum layer_linear which, struct linear_args call)
{
    call.rows = batch_rows(pass->a->batch);
    call.quantized = pass->a->quantized;
    return linear_apply(pass->ctx, pass->layer->linears[which], &call, pass->err);
}

/* In training, adds to the gradients of the linear's weights. */
static bool learn(const struct pass *pass, enum layer_linear which, const float *out_gradient,
                  const float *in)
{
    return !pass->g->weights ||
           add_linear_gradient(pass->ctx, &pass->g->weights->linears[which], out_gradient, in,
                               pass->a->batch->tokens, pass->err);
}

static struct dropout dropout_after(const struct pass *pass, enum layer_linear which)
{
    return dropout_branch(pass->a->dropouts.hidden, which);
}

/* The gradient of what the linear added to the residual stream. */
static const float *dropout_backward(const struct pass *pass, enum layer_linear which)
{
    const struct gradients *g = pass->g;

    if (pass->a->dropouts.hidden.rate == 0)
        return g->states;
    dropout_apply(pass->ctx, dropout_after(pass, which), g->spare, g->states,
                  batch_rows(pass->a->batch), pass->layer->config->hidden);
    return g->spare;
}

static void normalize(const struct pass *pass, enum layer_norm which, struct norm_args call)
{
    call.rows = batch_rows(pass->a->batch);
    call.quantized = pass->a->quantized;
    norm_forward(pass->ctx, &pass->layer->norms[which], &call);
}

static void normalize_backward(const struct pass *pass, enum layer_norm which, const float *in)
{
    const struct gradients *g = pass->g;
    struct plain_norm sums = g->weights ? g->weights->norms[which] : (struct plain_norm){0};

    norm_backward(pass->ctx, &pass->layer->norms[which],
                  &(struct norm_backward_args){g->states, in, pass->a->batch->tokens, sums.gain,
                                               sums.bias, g->spare});
}

static struct attention attention_of(const struct pass *pass)
{
    const struct model_config *config = pass->layer->config;
    const struct batch *batch = pass->a->batch;

    return (struct attention){
        .qkv = pass->a->qkv,
        .sequences = batch->sequences,
        .sequence_count = batch->count,
        .heads = config->heads,
        .head_size = config->hidden / config->heads,
        .dropout = pass->a->dropouts.attention,
        .approximate = pass->layer->form == FORM_INT8,
    };
}

/* attended = input + mix(attention(qkv(input))) */
static bool attend(const struct pass *pass)
{
    const struct activations *a = pass->a;
    struct attention attention = attention_of(pass);
    struct linear_args mix = {.out = a->attended,
                              .in = a->context,
                              .dropout = dropout_after(pass, LINEAR_ATTENTION_OUTPUT),
                              .residual = a->input};

    if (!apply(pass, LINEAR_QKV, (struct linear_args){.out = a->qkv, .in = a->input}))
        return false;
    attention_forward(pass->ctx, a->context, &attention);
    clear_padding(a->context, pass->layer->config->hidden, a->batch);
    return apply(pass, LINEAR_ATTENTION_OUTPUT, mix);
}

static bool attend_backward(const struct pass *pass)
{
    const struct gradients *g = pass->g;
    struct attention attention = attention_of(pass);
    struct linear_args mix = {.out = g->context,
                              .in = dropout_backward(pass, LINEAR_ATTENTION_OUTPUT)};
    struct linear_args qkv = {.out = g->states, .in = g->wide, .residual = g->states};

    if (!learn(pass, LINEAR_ATTENTION_OUTPUT, mix.in, pass->a->context) ||
        !apply(pass, LINEAR_ATTENTION_OUTPUT, mix))
        return false;
    attention_backward(pass->ctx, g->wide, g->context, &attention);
    clear_padding(g->wide, 3 * pass->layer->config->hidden, pass->a->batch);
    return learn(pass, LINEAR_QKV, qkv.in, pass->a->input) &&
           (g->input_is_frozen || apply(pass, LINEAR_QKV, qkv));
}

/* summed = normed + contract(gelu(expand(normed))) */
static bool feed(const struct pass *pass)
{
    const struct activations *a = pass->a;
    struct linear_args expand = {
        .out = a->expanded, .in = a->normed, .before_gelu = a->before_gelu, .gelu = true};
    struct linear_args contract = {.out = a->summed,
                                   .in = a->expanded,
                                   .dropout = dropout_after(pass, LINEAR_FFN_DOWN),
                                   .residual = a->normed};

    return apply(pass, LINEAR_FFN_UP, expand) && apply(pass, LINEAR_FFN_DOWN, contract);
}

static bool feed_backward(const struct pass *pass)
{
    const struct activations *a = pass->a;
    const struct gradients *g = pass->g;
    struct linear_args contract = {.out = g->wide,
                                   .in = dropout_backward(pass, LINEAR_FFN_DOWN),
                                   .gelu_slope_at = a->before_gelu};
    struct linear_args expand = {.out = g->states, .in = g->wide, .residual = g->states};

    return learn(pass, LINEAR_FFN_DOWN, contract.in, a->expanded) &&
           apply(pass, LINEAR_FFN_DOWN, contract) &&
           learn(pass, LINEAR_FFN_UP, expand.in, a->normed) && apply(pass, LINEAR_FFN_UP, expand);
}

bool layer_forward(struct compute_context *ctx, const struct layer *layer, const struct layer *next,
                   const struct activations *a, struct error *err)
{
    const struct pass pass = {ctx, layer, a, NULL, err};
    const struct linear *expand = layer->linears[LINEAR_FFN_UP];
    const struct linear *next_qkv = next ? next->linears[LINEAR_QKV] : NULL;

    if (!attend(&pass))
        return false;
    normalize(&pass, NORM_ATTENTION, (struct norm_args){a->normed, a->attended, .reader = expand});
    if (!feed(&pass))
        return false;
    normalize(&pass, NORM_OUTPUT, (struct norm_args){a->output, a->summed, .reader = next_qkv});
    return true;
}

bool layer_backward(struct compute_context *ctx, const struct layer *layer,
                    const struct gradients *g, const struct activations *a, struct error *err)
{
    const struct pass pass = {ctx, layer, a, g, err};

    normalize_backward(&pass, NORM_OUTPUT, a->summed);
    if (!feed_backward(&pass))
        return false;
    normalize_backward(&pass, NORM_ATTENTION, a->attended);
    return attend_backward(&pass);
}
