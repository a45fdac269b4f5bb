/*
 * Quantising needs to know what each linear's input looks like. So a few built-in programs go
 * through the encoder as it loads, one layer at a time, and the user has nothing to prepare.
 */
#include "cpu.h"

#include <stdlib.h>
#include <string.h>

/* Each sample is cut to this many tokens. Changing either changes every int8 result a little. */
enum { SAMPLE_TOKENS = 320 };

#define TERMINAL                                                                                   \
    "r0 = openat$ptmx(0xffffffffffffff9c, &(0x7f0000000040), 0x80202, 0x0)\n"                      \
    "ioctl$TIOCSETD(r0, 0x5423, &(0x7f00000000c0)=0x15)\n"
#define NETLINK                                                                                    \
    "r0 = socket$nl_route(0x10, 0x3, 0x0)\n"                                                       \
    "sendmsg$nl_route(r0, &(0x7f0000000280)={0x0, 0x0, &(0x7f00000001c0)=[@ANYRES32=r1, "          \
    "@IFLA_MTU={0x8, 0x4, 0x7ff}]}, 0x1)\n"
#define XATTR                                                                                      \
    "setxattr$user(&(0x7f0000001300)='./file0\\x00', &(0x7f0000001340)={{0x2, 0x6}, "              \
    "\"7c9e41b0d58a2f63ee1704c9ab35d86f\", [0x9, 0xfffffffb]}, 0x2d, 0x1)\n"

/* A long program shifts all its tokens' states, so one sample is long. */
static const char *const samples[] = {TERMINAL, NETLINK, XATTR, (TERMINAL NETLINK XATTR)};

static size_t sample_limit(const struct model *model)
{
    return min_size(tokenizer_overhead(model->tokenizer) + SAMPLE_TOKENS, model->config.max_tokens);
}

static bool add_samples(struct batch *batch, const struct model *model, struct error *err)
{
    size_t limit = sample_limit(model);
    struct tokens tokens = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < COUNT_OF(samples); i++) {
        ok =
            tokenizer_encode(model->tokenizer, &tokens, samples[i], strlen(samples[i]), limit, err);
        if (ok && tokens.count > 0)
            batch_add(batch, tokens.ids, tokens.count);
    }
    tokens_release(&tokens);
    return ok && (batch->count > 0 ||
                  error_set(err, ERROR_INVALID, "the tokenizer finds no token in a program"));
}

struct workspace *calibration_new(struct compute_context *ctx, const struct encoder *encoder,
                                  struct error *err)
{
    struct workspace *workspace =
        workspace_new(encoder->device, COUNT_OF(samples) * sample_limit(encoder->model), err);

    if (!workspace || !add_samples(&workspace->batch, encoder->model, err)) {
        workspace_free(workspace);
        return NULL;
    }
    cpu_embed(ctx, encoder, cpu_activations(workspace).input, &workspace->batch);
    return workspace;
}

struct layer *calibration_quantize(struct compute_context *ctx, struct workspace *calibration,
                                   const struct layer_weights *plain, struct error *err)
{
    const struct model_config *config = calibration->device->config;
    struct activations kept = cpu_activations(calibration);
    size_t floats = batch_rows(kept.batch) * config->hidden;
    float *inputs = memory_new(2 * floats, sizeof(float), err);
    struct layer *exact = inputs ? layer_new(ctx, config, plain, PACKED_F32, NULL, err) : NULL;
    bool ok = exact != NULL;

    if (ok) {
        /* No linear's input may be overwritten during this pass. */
        kept.input = memcpy(inputs, kept.input, floats * sizeof(float));
        kept.ffn_input = inputs + floats;
        ok = layer_forward(ctx, exact, NULL, &kept, err);
    }
    layer_free(exact);

    struct layer *layer = ok ? layer_new(ctx, config, plain, PACKED_INT8, &kept, err) : NULL;
    free(inputs);
    return layer;
}
