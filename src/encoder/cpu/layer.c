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
    struct gemm args = {
        .out = gradients->weights,
        .left = {out_gradient, true},
        .right = {in, false},
        .M = gradients->outputs,
        .N = gradients->inputs,
        .K = rows,
        .accumulate = true,
    };

    add_column_sums(ctx, gradients->bias, out_gradient, rows, gradients->outputs);
    return gemm(ctx, &args, err);
}

/* One layer's pass, forward or backward. */
struct layer_pass {
    struct compute_context *ctx;
    const struct layer *layer;
    const struct activations *a;
    const struct gradients *g;
    struct error *err;

    /* Only while quantising: the layer's linears to fill in, and their weights. */
    struct linear **unmade;
    const struct layer_weights *plain;
};

static bool matmul(const struct layer_pass *pass, enum layer_linear which, struct linear_args args)
{
    args.rows = batch_rows(pass->a->batch);
    args.converted = pass->a->converted;
    if (pass->unmade) {
        struct linear_weights weights = weights_of(pass->plain, which);

        pass->unmade[which] =
            linear_new_int8(pass->ctx, &weights, args.in, args.converted->sequences, pass->err);
        if (!pass->unmade[which])
            return false;
    }
    return linear_apply(pass->ctx, pass->layer->linears[which], &args, pass->err);
}

/* In training, adds to the gradients of the linear's weights. */
static bool add_weight_gradient(const struct layer_pass *pass, enum layer_linear which,
                                const float *out_gradient, const float *in)
{
    return !pass->g->weights ||
           add_linear_gradient(pass->ctx, &pass->g->weights->linears[which], out_gradient, in,
                               pass->a->batch->tokens, pass->err);
}

static struct dropout dropout_after(const struct layer_pass *pass, enum layer_linear which)
{
    return dropout_branch(pass->a->dropouts.hidden, which);
}

/* The gradient of what the linear added to the residual stream. */
static const float *dropout_backward(const struct layer_pass *pass, enum layer_linear which)
{
    const struct gradients *g = pass->g;

    if (pass->a->dropouts.hidden.rate == 0)
        return g->states;
    dropout_apply(pass->ctx, dropout_after(pass, which), g->scratch, g->states,
                  batch_rows(pass->a->batch), pass->layer->config->hidden);
    return g->scratch;
}

static void layernorm_forward(const struct layer_pass *pass, enum layer_norm which,
                              struct norm_args args)
{
    args.rows = batch_rows(pass->a->batch);
    args.converted = pass->a->converted;
    norm_forward(pass->ctx, &pass->layer->norms[which], &args);
}

static void layernorm_backward(const struct layer_pass *pass, enum layer_norm which,
                               const float *in)
{
    const struct gradients *g = pass->g;
    struct plain_norm sums = g->weights ? g->weights->norms[which] : (struct plain_norm){0};

    norm_backward(pass->ctx, &pass->layer->norms[which],
                  &(struct norm_backward_args){g->states, in, pass->a->batch->tokens, sums.gain,
                                               sums.bias, g->scratch});
}

static struct attention attention_of(const struct layer_pass *pass)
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
        .approximate = pass->layer->packing == PACKED_INT8 || pass->layer->packing == PACKED_BF16,
        .coarse = pass->layer->packing == PACKED_INT8,
    };
}

/* attention_sum = input + attention_output(attention(qkv(input))) */
static bool attention_block_forward(const struct layer_pass *pass)
{
    const struct activations *a = pass->a;
    struct attention attention = attention_of(pass);
    struct linear_args output = {.out = a->attention_sum,
                                 .in = a->attention,
                                 .dropout = dropout_after(pass, LINEAR_ATTENTION_OUTPUT),
                                 .residual = a->input};

    if (!matmul(pass, LINEAR_QKV, (struct linear_args){.out = a->qkv, .in = a->input}))
        return false;
    attention_forward(pass->ctx, a->attention, &attention);
    clear_padding(a->attention, pass->layer->config->hidden, a->batch);
    return matmul(pass, LINEAR_ATTENTION_OUTPUT, output);
}

static bool attention_block_backward(const struct layer_pass *pass)
{
    const struct gradients *g = pass->g;
    struct attention attention = attention_of(pass);
    struct linear_args output = {.out = g->attention,
                                 .in = dropout_backward(pass, LINEAR_ATTENTION_OUTPUT)};
    struct linear_args qkv = {.out = g->states, .in = g->wide, .residual = g->states};

    if (!add_weight_gradient(pass, LINEAR_ATTENTION_OUTPUT, output.in, pass->a->attention) ||
        !matmul(pass, LINEAR_ATTENTION_OUTPUT, output))
        return false;
    attention_backward(pass->ctx, g->wide, g->attention, &attention);
    clear_padding(g->wide, 3 * pass->layer->config->hidden, pass->a->batch);
    return add_weight_gradient(pass, LINEAR_QKV, qkv.in, pass->a->input) &&
           (g->input_is_frozen || matmul(pass, LINEAR_QKV, qkv));
}

/* ffn_sum = ffn_input + ffn_down(gelu(ffn_up(ffn_input))) */
static bool ffn_block_forward(const struct layer_pass *pass)
{
    const struct activations *a = pass->a;
    struct linear_args up = {
        .out = a->after_gelu, .in = a->ffn_input, .before_gelu = a->before_gelu, .gelu = true};
    struct linear_args down = {.out = a->ffn_sum,
                               .in = a->after_gelu,
                               .dropout = dropout_after(pass, LINEAR_FFN_DOWN),
                               .residual = a->ffn_input};

    return matmul(pass, LINEAR_FFN_UP, up) && matmul(pass, LINEAR_FFN_DOWN, down);
}

static bool ffn_block_backward(const struct layer_pass *pass)
{
    const struct activations *a = pass->a;
    const struct gradients *g = pass->g;
    struct linear_args down = {.out = g->wide,
                               .in = dropout_backward(pass, LINEAR_FFN_DOWN),
                               .gelu_slope_at = a->before_gelu};
    struct linear_args up = {.out = g->states, .in = g->wide, .residual = g->states};

    return add_weight_gradient(pass, LINEAR_FFN_DOWN, down.in, a->after_gelu) &&
           matmul(pass, LINEAR_FFN_DOWN, down) &&
           add_weight_gradient(pass, LINEAR_FFN_UP, up.in, a->ffn_input) &&
           matmul(pass, LINEAR_FFN_UP, up);
}

static bool forward(const struct layer_pass *pass, const struct layer *next)
{
    const struct activations *a = pass->a;
    const struct linear *up = pass->layer->linears[LINEAR_FFN_UP];
    const struct linear *next_qkv = next ? next->linears[LINEAR_QKV] : NULL;

    if (!attention_block_forward(pass))
        return false;
    layernorm_forward(pass, NORM_ATTENTION,
                      (struct norm_args){a->ffn_input, a->attention_sum, .reader = up});
    if (!ffn_block_forward(pass))
        return false;
    layernorm_forward(pass, NORM_OUTPUT,
                      (struct norm_args){a->output, a->ffn_sum, .reader = next_qkv});
    return true;
}

bool layer_forward(struct compute_context *ctx, const struct layer *layer, const struct layer *next,
                   const struct activations *a, struct error *err)
{
    return forward(&(struct layer_pass){ctx, layer, a, .err = err}, next);
}

bool layer_quantize(struct compute_context *ctx, struct layer *layer,
                    const struct layer_weights *plain, const struct activations *a,
                    struct error *err)
{
    return forward(&(struct layer_pass){ctx, layer, a, NULL, err, layer->linears, plain}, NULL);
}

bool layer_backward(struct compute_context *ctx, const struct layer *layer,
                    const struct gradients *g, const struct activations *a, struct error *err)
{
    const struct layer_pass pass = {ctx, layer, a, g, .err = err};

    layernorm_backward(&pass, NORM_OUTPUT, a->ffn_sum);
    if (!ffn_block_backward(&pass))
        return false;
    layernorm_backward(&pass, NORM_ATTENTION, a->attention_sum);
    return attention_block_backward(&pass);
}
