#include "workspace.h"

#include <stdlib.h>

struct backend_bounds encoder_bounds(const struct model_config *config)
{
    return (struct backend_bounds){
        .width = max_size(3 * config->hidden, config->intermediate),
        .sequence_length = config->max_tokens,
        .head_size = config->hidden / config->heads,
    };
}

struct workspace *workspace_new(const struct model_config *config, size_t rows, struct error *err)
{
    struct workspace *workspace = memory_new(1, sizeof *workspace, err);
    size_t widest = encoder_bounds(config).width;
    size_t row_size = (2 * config->hidden + widest) * sizeof(float) + quantized_width(widest) +
                      sizeof(struct byte_scale);

    if (!workspace || !batch_init(&workspace->batch, rows, err) ||
        !pages_map(&workspace->memory, workspace->batch.capacity, row_size, err)) {
        workspace_free(workspace);
        return NULL;
    }
    rows = workspace->batch.capacity;
    workspace->states = workspace->memory.start;
    workspace->context = workspace->states + rows * config->hidden;
    workspace->wide = workspace->context + rows * config->hidden;
    workspace->quantized.bytes = (uint8_t *)(workspace->wide + rows * widest);
    workspace->quantized.scales =
        (struct byte_scale *)(workspace->quantized.bytes + rows * quantized_width(widest));
    return workspace;
}

void workspace_free(struct workspace *workspace)
{
    if (!workspace)
        return;
    pages_unmap(&workspace->memory);
    batch_release(&workspace->batch);
    free(workspace);
}

struct batch *workspace_batch(struct workspace *workspace)
{
    return &workspace->batch;
}

struct activations workspace_activations(struct workspace *workspace)
{
    return (struct activations){
        .batch = &workspace->batch,
        .quantized = &workspace->quantized,
        .input = workspace->states,
        .qkv = workspace->wide,
        .context = workspace->context,
        .attended = workspace->states,
        .normed = workspace->states,
        .expanded = workspace->wide,
        .summed = workspace->states,
        .output = workspace->states,
    };
}
