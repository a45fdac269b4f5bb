#include "layer.h"

#include "syzencoder/kernels/attention.h"

#include <stdlib.h>
#include <string.h>

static struct linear *pack_linear(struct core *core, const struct layer_weights *layer,
                                  enum layer_linear which, enum layer_form form,
                                  const struct activations *samples, struct error *err)
{
    const struct plain_linear *plain = &layer->linears[which];
    struct linear_weights weights = {plain->weights, plain->bias, plain->outputs, plain->inputs};

    if (form == FORM_F32)
        return linear_new(core, &weights, err);
    if (form == FORM_BACKWARD)
        return linear_new_backward(core, &weights, err);

    const float *inputs[LAYER_LINEARS] = {
        [LINEAR_QKV] = samples->input,
        [LINEAR_MIX] = samples->context,
        [LINEAR_EXPAND] = samples->normed,
        [LINEAR_CONTRACT] = samples->expanded,
    };
    return linear_new_int8(core, &weights, inputs[which], samples->batch->tokens, err);
}

struct layer *layer_new(struct core *core, const struct model_config *config,
                        const struct layer_weights *plain, enum layer_form form,
                        const struct activations *samples, struct error *err)
{
    size_t vector_size = config->hidden * sizeof(float);
    struct layer *layer = memory_new(1, sizeof *layer + 2 * vector_size * LAYER_NORMS, err);

    if (!layer)
        return NULL;
    layer->config = config;
    layer->form = form;
    for (size_t i = 0; i < LAYER_NORMS; i++) {
        float *values = layer->norm_values + 2 * i * config->hidden;

        layer->norms[i] = (struct norm){
            .gain = memcpy(values, plain->norms[i].gain, vector_size),
            .bias = memcpy(values + config->hidden, plain->norms[i].bias, vector_size),
            .width = config->hidden,
            .epsilon = config->epsilon,
        };
    }
    for (enum layer_linear which = 0; which < LAYER_LINEARS; which++) {
        layer->linears[which] = pack_linear(core, plain, which, form, samples, err);
        if (!layer->linears[which]) {
            layer_free(layer);
            return NULL;
        }
    }
    return layer;
}

void layer_free(struct layer *layer)
{
    for (size_t i = 0; layer && i < LAYER_LINEARS; i++)
        linear_free(layer->linears[i]);
    free(layer);
}

void clear_padding(float *matrix, size_t width, const struct batch *batch)
{
    size_t padding = batch_rows(batch) - batch->tokens;

    memset(matrix + batch->tokens * width, 0, padding * width * sizeof *matrix);
}

/* One call of a layer, forward or backward. */
struct pass {
    struct core *core;
    const struct layer *layer;
    const struct activations *a;
    struct error *err;
};

static bool apply(const struct pass *pass, enum layer_linear which, struct linear_call call)
{
    call.rows = batch_rows(pass->a->batch);
    call.quantized = pass->a->quantized;
    return linear_apply(pass->core, pass->layer->linears[which], &call, pass->err);
}

static void normalize(const struct pass *pass, enum layer_norm which, struct norm_call call)
{
    call.rows = batch_rows(pass->a->batch);
    call.quantized = pass->a->quantized;
    norm_forward(pass->core, &pass->layer->norms[which], &call);
}

static void normalize_backward(const struct pass *pass, enum layer_norm which, float *gradient,
                               const float *in)
{
    norm_backward(pass->core, &pass->layer->norms[which], gradient, in, pass->a->batch->tokens);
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
        .approximate = pass->layer->form == FORM_INT8,
    };
}

/* attended = input + mix(attention(qkv(input))) */
static bool attend(const struct pass *pass)
{
    const struct activations *a = pass->a;
    struct attention attention = attention_of(pass);

    if (!apply(pass, LINEAR_QKV, (struct linear_call){.out = a->qkv, .in = a->input}))
        return false;
    attention_forward(pass->core, a->context, &attention);
    clear_padding(a->context, pass->layer->config->hidden, a->batch);
    return apply(pass, LINEAR_MIX,
                 (struct linear_call){.out = a->attended, .in = a->context, .residual = a->input});
}

static bool attend_backward(const struct pass *pass, const struct gradients *g)
{
    struct attention attention = attention_of(pass);

    if (!apply(pass, LINEAR_MIX, (struct linear_call){.out = g->context, .in = g->states}))
        return false;
    attention_backward(pass->core, g->wide, g->context, &attention);
    clear_padding(g->wide, 3 * pass->layer->config->hidden, pass->a->batch);
    return apply(pass, LINEAR_QKV,
                 (struct linear_call){.out = g->states, .in = g->wide, .residual = g->states});
}

/* summed = normed + contract(gelu(expand(normed))) */
static bool feed(const struct pass *pass)
{
    const struct activations *a = pass->a;
    struct linear_call expand = {
        .out = a->expanded, .in = a->normed, .before_gelu = a->before_gelu, .gelu = true};
    struct linear_call contract = {.out = a->summed, .in = a->expanded, .residual = a->normed};

    return apply(pass, LINEAR_EXPAND, expand) && apply(pass, LINEAR_CONTRACT, contract);
}

static bool feed_backward(const struct pass *pass, const struct gradients *g)
{
    struct linear_call contract = {
        .out = g->wide, .in = g->states, .gelu_slope_at = pass->a->before_gelu};
    struct linear_call expand = {.out = g->states, .in = g->wide, .residual = g->states};

    return apply(pass, LINEAR_CONTRACT, contract) && apply(pass, LINEAR_EXPAND, expand);
}

bool layer_forward(struct core *core, const struct layer *layer, const struct layer *next,
                   const struct activations *a, struct error *err)
{
    const struct pass pass = {core, layer, a, err};
    const struct linear *expand = layer->linears[LINEAR_EXPAND];
    const struct linear *next_qkv = next ? next->linears[LINEAR_QKV] : NULL;

    if (!attend(&pass))
        return false;
    normalize(&pass, NORM_ATTENTION, (struct norm_call){a->normed, a->attended, .reader = expand});
    if (!feed(&pass))
        return false;
    normalize(&pass, NORM_OUTPUT, (struct norm_call){a->output, a->summed, .reader = next_qkv});
    return true;
}

bool layer_backward(struct core *core, const struct layer *layer, const struct gradients *g,
                    const struct activations *a, struct error *err)
{
    const struct pass pass = {core, layer, a, err};

    normalize_backward(&pass, NORM_OUTPUT, g->states, a->summed);
    if (!feed_backward(&pass, g))
        return false;
    normalize_backward(&pass, NORM_ATTENTION, g->states, a->attended);
    return attend_backward(&pass, g);
}
