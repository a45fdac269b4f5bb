/* The passes of integrated gradients: always in f32, and one layer to a call. */
#include "cpu.h"

#include "syzencoder/base/floats.h"

#include <stdlib.h>
#include <string.h>

struct cpu_tape {
    struct tape base;
    struct workspace *workspace;
    struct pages kept; /* [layers][rows][kept_per_row()] */
};

static size_t kept_per_row(const struct model_config *config)
{
    return 5 * config->hidden + config->intermediate;
}

struct tape *cpu_tape_new(struct device *device, struct error *err)
{
    const struct model_config *config = device->config;
    struct cpu_tape *tape = memory_new(1, sizeof *tape, err);

    if (!tape)
        return NULL;
    tape->base.device = device;
    tape->workspace = workspace_new(device, max_size(config->max_tokens, device->path_tokens), err);
    if (tape->workspace && pages_map(&tape->kept, config->layers * tape->workspace->batch.capacity,
                                     kept_per_row(config) * sizeof(float), err))
        return &tape->base;
    cpu_tape_free(&tape->base);
    return NULL;
}

void cpu_tape_free(struct tape *tape)
{
    struct cpu_tape *t = (struct cpu_tape *)tape;

    workspace_free(t->workspace);
    pages_unmap(&t->kept);
    free(t);
}

/* Laid out for the batch at hand, so that a short one touches few pages. */
static struct activations kept_activations(const struct cpu_tape *tape, size_t layer)
{
    const struct model_config *config = tape->base.device->config;
    struct activations a = cpu_activations(tape->workspace);
    size_t rows = batch_rows(a.batch);

    a.qkv = (float *)tape->kept.start + layer * rows * kept_per_row(config);
    a.attention_sum = a.qkv + rows * 3 * config->hidden;
    a.ffn_sum = a.attention_sum + rows * config->hidden;
    a.before_gelu = a.ffn_sum + rows * config->hidden;
    return a;
}

static void embed(struct compute_context *ctx, const struct path_pass *pass, float *out,
                  struct batch *batch, const uint32_t *ids)
{
    batch_clear(batch);
    batch_add(batch, ids, pass->input.count);
    cpu_embed(ctx, pass->encoder, out, batch);
}

/* The path's two ends, [tokens][hidden]. They are cheap to make again, so they lie in scratch. */
struct path {
    const float *baseline, *input;
};

static struct path embed_path(struct compute_context *ctx, const struct path_pass *pass,
                              struct cpu_workspace *w)
{
    embed(ctx, pass, w->wide, &w->base.batch, NULL);
    embed(ctx, pass, w->attention, &w->base.batch, pass->input.ids);
    return (struct path){w->wide, w->attention};
}

static void embed_points(struct compute_context *ctx, const struct path_pass *pass,
                         struct cpu_workspace *w, size_t hidden)
{
    struct path path = embed_path(ctx, pass, w);
    size_t floats = pass->input.count * hidden;

    batch_clear(&w->base.batch);
    for (size_t p = 0; p < pass->points; p++) {
        float alpha = pass->alphas[p], *states = w->states + p * floats;

        batch_add(&w->base.batch, NULL, pass->input.count);
        for (size_t i = 0; i < floats; i++)
            states[i] = path.baseline[i] + alpha * (path.input[i] - path.baseline[i]);
    }
    clear_padding(w->states, hidden, &w->base.batch);
}

bool cpu_path_forward(struct tape *tape, struct path_pass *pass, struct error *err)
{
    const struct cpu_tape *t = (struct cpu_tape *)tape;
    struct cpu_workspace *w = (struct cpu_workspace *)t->workspace;
    size_t tokens = pass->input.count, hidden = tape->device->config->hidden;
    struct compute_context *ctx = compute_acquire(tape->device->cpu);

    if (pass->layer == 0 && pass->alphas)
        embed_points(ctx, pass, w, hidden);
    else if (pass->layer == 0)
        embed(ctx, pass, w->states, &w->base.batch, pass->input.ids);

    const struct layer *layer = cpu_encoder_layer(ctx, pass->encoder, pass->layer, PACKED_F32, err);
    struct activations a = kept_activations(t, pass->layer);
    bool ok = layer && layer_forward(ctx, layer, NULL, &a, err);

    if (ok && ++pass->layer == tape->device->config->layers) {
        for (size_t p = 0; p < pass->points; p++)
            floats_mean(pass->pooled + p * hidden, w->states + p * tokens * hidden, tokens, hidden);
    }
    compute_release(ctx);
    return ok;
}

bool cpu_path_backward(struct tape *tape, struct path_pass *pass, struct error *err)
{
    const struct cpu_tape *t = (struct cpu_tape *)tape;
    struct cpu_workspace *w = (struct cpu_workspace *)t->workspace;
    size_t tokens = pass->input.count, hidden = tape->device->config->hidden;
    struct compute_context *ctx = compute_acquire(tape->device->cpu);

    if (pass->layer-- == tape->device->config->layers) {
        for (size_t row = 0; row < pass->points * tokens; row++)
            memcpy(w->states + row * hidden, pass->pooled + row / tokens * hidden,
                   hidden * sizeof(float));
        clear_padding(w->states, hidden, &w->base.batch);
    }

    const struct layer *layer =
        cpu_encoder_layer(ctx, pass->encoder, pass->layer, PACKED_BACKWARD, err);
    struct activations a = kept_activations(t, pass->layer);
    struct gradients g = {w->states, w->attention, .wide = w->wide};
    bool ok = layer && layer_backward(ctx, layer, &g, &a, err);

    if (ok && pass->layer == 0) {
        struct path path = embed_path(ctx, pass, w);

        for (size_t row = 0; row < pass->points * tokens; row++) {
            const float *gradient = w->states + row * hidden;
            size_t at = row % tokens * hidden;

            pass->dots[row] = floats_dot(gradient, path.input + at, hidden) -
                              floats_dot(gradient, path.baseline + at, hidden);
        }
    }
    compute_release(ctx);
    return ok;
}
