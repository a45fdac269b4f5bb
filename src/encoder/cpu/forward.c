/* The CPU's table, and its forward pass. A pass holds one compute context from start to end. */
#include "cpu.h"

#include "syzencoder/base/floats.h"

#include <stdlib.h>
#include <string.h>

/* Larger passes would be no faster, and would keep other work waiting for longer. */
enum { BATCH_TOKENS = 512, PATH_TOKENS = 512, TRAINING_TOKENS = 1024 };

static struct device *cpu_open(const struct device *base, struct error *err)
{
    struct device *device = memory_new(1, sizeof *device, err);

    if (!device)
        return NULL;
    *device = *base;
    device->row_multiple = ROW_MULTIPLE;
    device->path_tokens = PATH_TOKENS;
    device->training_tokens =
        round_up(max_size(base->config->max_tokens, TRAINING_TOKENS), ROW_MULTIPLE);

    struct device_settings *settings = &device->settings;
    settings->cpu = backend_choices(device->cpu, settings->precision);
    if (settings->workers == 0 || settings->workers > settings->cpu.threads)
        settings->workers = settings->cpu.threads;
    if (settings->batch_tokens == 0)
        settings->batch_tokens = BATCH_TOKENS;
    return device;
}

static void cpu_close(struct device *device)
{
    free(device);
}

static struct workspace *cpu_workspace_new(struct device *device, size_t rows, struct error *err)
{
    size_t hidden = device->config->hidden, width = layer_width(device->config);
    enum precision precision = device->settings.precision;
    /* In int8, every row may be the first of a sequence, which is converted into two. */
    size_t copies = data_types[precision].quantized ? 2 : 1;
    size_t row_size = (2 * hidden + width) * sizeof(float) + 2 * sizeof(struct byte_scale) +
                      copies * converted_row_size(precision, width);
    struct cpu_workspace *w = memory_new(1, sizeof *w, err);

    if (!w || !pages_map(&w->memory, rows, row_size, err)) {
        free(w);
        return NULL;
    }
    w->states = w->memory.start;
    w->attention = w->states + rows * hidden;
    w->wide = w->attention + rows * hidden;
    w->converted.scales = (struct byte_scale *)(w->wide + rows * width);
    w->converted.bytes = (uint8_t *)(w->converted.scales + 2 * rows);
    return &w->base;
}

static void cpu_workspace_free(struct workspace *workspace)
{
    pages_unmap(&((struct cpu_workspace *)workspace)->memory);
    free(workspace);
}

struct activations cpu_activations(struct workspace *workspace)
{
    struct cpu_workspace *w = (struct cpu_workspace *)workspace;

    w->converted.sequences =
        (struct sequence_rows){workspace->batch.sequences, workspace->batch.count};
    return (struct activations){
        .batch = &workspace->batch,
        .converted = &w->converted,
        .input = w->states,
        .qkv = w->wide,
        .attention = w->attention,
        .attention_sum = w->states,
        .ffn_input = w->states,
        .after_gelu = w->wide,
        .ffn_sum = w->states,
        .output = w->states,
    };
}

void cpu_embed(struct compute_context *ctx, const struct encoder *encoder, float *out,
               const struct batch *batch)
{
    const struct embedding_weights *weights = &((const struct cpu_encoder *)encoder)->embeddings;

    embeddings_forward(
        ctx, (struct embeddings_args){encoder->device->config, weights, batch, .sums = out}, out);
}

static void pool(const struct batch *batch, const float *states, size_t hidden)
{
    for (const struct pooling *p = batch->poolings; p < batch->poolings + batch->count; p++) {
        for (size_t i = 0; i < p->span_count; i++) {
            floats_mean(p->out + i * hidden, states + p->spans[i].start * hidden,
                        span_length(p->spans[i]), hidden);
        }
        states += p->sequence.count * hidden;
    }
}

static bool cpu_forward(const struct encoder *encoder, struct workspace *workspace,
                        const struct forward_args *args, struct error *err)
{
    const struct cpu_encoder *e = (const struct cpu_encoder *)encoder;
    const struct model_config *config = encoder->device->config;
    size_t layers = config->layers - args->skipped_layers;
    struct activations a = cpu_activations(workspace);
    struct compute_context *ctx = compute_acquire(encoder->device->cpu);
    bool ok = true;

    /* A pass that was stopped leaves this set. */
    a.converted->ready_for = NULL;
    cpu_embed(ctx, encoder, a.input, a.batch);
    for (size_t i = 0; ok && i < layers; i++) {
        const struct layer *next = i + 1 < layers ? e->layers[i + 1]->packings[e->packing] : NULL;

        if (args->stop && *args->stop)
            ok = error_set(err, ERROR_CANCELLED, "the work was cancelled");
        else
            ok = layer_forward(ctx, e->layers[i]->packings[e->packing], next, &a, err);
    }
    if (ok)
        pool(a.batch, a.output, config->hidden);
    if (ok && args->states)
        memcpy(args->states, a.output, a.batch->tokens * config->hidden * sizeof(float));
    compute_release(ctx);
    return ok;
}

const struct device_ops cpu_device_ops = {
    .open = cpu_open,
    .close = cpu_close,
    .encoder_new = cpu_encoder_new,
    .encoder_free = cpu_encoder_free,
    .workspace_new = cpu_workspace_new,
    .workspace_free = cpu_workspace_free,
    .forward = cpu_forward,
    .tape_new = cpu_tape_new,
    .tape_free = cpu_tape_free,
    .path_forward = cpu_path_forward,
    .path_backward = cpu_path_backward,
    .stack_new = cpu_stack_new,
    .stack_free = cpu_stack_free,
    .stack_reload = cpu_stack_reload,
    .stack_forward = cpu_stack_forward,
    .stack_backward = cpu_stack_backward,
};
