#include "calibration.h"

#include <stdlib.h>
#include <string.h>

/* Each is cut to this many tokens. Changing either changes every int8 result a little. */
enum { SAMPLE_TOKENS = 128 };

static const char *const samples[] = {
    "r0 = openat$ptmx(0xffffffffffffff9c, &(0x7f0000000040), 0x80202, 0x0)\n"
    "ioctl$TIOCSETD(r0, 0x5423, &(0x7f00000000c0)=0x15)\n",

    "r0 = socket$nl_route(0x10, 0x3, 0x0)\n"
    "sendmsg$nl_route(r0, &(0x7f0000000280)={0x0, 0x0, &(0x7f00000001c0)=[@ANYRES32=r1, "
    "@IFLA_MTU={0x8, 0x4, 0x7ff}]}, 0x1)\n",

    "setxattr$user(&(0x7f0000001300)='./file0\\x00', &(0x7f0000001340)={{0x2, 0x6}, "
    "\"7c9e41b0d58a2f63ee1704c9ab35d86f\", [0x9, 0xfffffffb]}, 0x2d, 0x1)\n",
};

struct calibration {
    const struct model_config *config;
    struct workspace *workspace;
    float *spare; /* [2][rows][hidden] */
};

static bool add_samples(struct batch *batch, const struct model *model, struct error *err)
{
    size_t overhead = tokenizer_overhead(model->tokenizer);
    size_t limit = min_size(overhead + SAMPLE_TOKENS, model->config.max_tokens);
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

struct calibration *calibration_new(struct compute_context *ctx, const struct encoder *encoder,
                                    struct error *err)
{
    size_t longest = tokenizer_overhead(encoder->model->tokenizer) + SAMPLE_TOKENS;
    size_t rows = round_up(COUNT_OF(samples) * longest, ROW_MULTIPLE);
    struct calibration *calibration = memory_new(1, sizeof *calibration, err);

    if (!calibration)
        return NULL;
    calibration->config = encoder->config;
    calibration->workspace = workspace_new(encoder->config, rows, err);
    calibration->spare = memory_new(2 * rows * encoder->config->hidden, sizeof(float), err);
    if (!calibration->workspace || !calibration->spare ||
        !add_samples(&calibration->workspace->batch, encoder->model, err)) {
        calibration_free(calibration);
        return NULL;
    }
    encoder_embed(ctx, encoder, calibration->workspace->states, &calibration->workspace->batch);
    return calibration;
}

void calibration_free(struct calibration *calibration)
{
    if (!calibration)
        return;
    workspace_free(calibration->workspace);
    free(calibration->spare);
    free(calibration);
}

bool calibration_pass(struct calibration *calibration, struct compute_context *ctx,
                      const struct layer *layer, struct error *err)
{
    struct activations activations = workspace_activations(calibration->workspace);

    return layer_forward(ctx, layer, NULL, &activations, err);
}

struct layer *calibration_quantize(struct calibration *calibration, struct compute_context *ctx,
                                   const struct layer_weights *plain, struct error *err)
{
    const struct model_config *config = calibration->config;
    struct activations kept = workspace_activations(calibration->workspace);
    size_t floats = batch_rows(kept.batch) * config->hidden;

    /* The pass must leave every linear's input standing. */
    kept.input = memcpy(calibration->spare, kept.input, floats * sizeof(float));
    kept.normed = calibration->spare + floats;

    struct layer *exact = layer_new(ctx, config, plain, FORM_F32, NULL, err);
    bool ok = exact && layer_forward(ctx, exact, NULL, &kept, err);
    layer_free(exact);
    return ok ? layer_new(ctx, config, plain, FORM_INT8, &kept, err) : NULL;
}
