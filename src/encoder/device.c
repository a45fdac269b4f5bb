/* Opens a device, and sends each call about an encoder to the device's table. */
#include "device_ops.h"

#include <assert.h>
#include <stdlib.h>

struct device *device_open(const struct device_settings *settings,
                           const struct model_config *config, struct error *err)
{
    struct backend_bounds bounds = {
        .width = max_size(3 * config->hidden, config->intermediate),
        .sequence_length = config->max_tokens,
        .head_size = config->hidden / config->heads,
    };
    struct device base = {config, *settings, .ops = &cpu_device_ops};

    if (!backend_check_precision(&settings->cpu, settings->precision, err))
        return NULL;
    base.cpu = backend_new(&settings->cpu, &bounds, err);
    if (!base.cpu)
        return NULL;

    struct device *device = base.ops->open(&base, err);
    if (!device)
        backend_free(base.cpu);
    return device;
}

void device_close(struct device *device)
{
    if (!device)
        return;
    backend_free(device->cpu);
    device->ops->close(device);
}

const char *device_instructions(const struct device *device)
{
    return backend_instructions(device->cpu, device->settings.precision);
}

static struct encoder *load_encoder(struct encoder base, struct error *err)
{
    static atomic_uint_fast64_t serials;

    base.serial = serials++;
    return base.device->ops->encoder_new(&base, err);
}

struct encoder *encoder_new(struct device *device, const struct model *model, struct error *err)
{
    return load_encoder((struct encoder){device, model, .weights = model->weights}, err);
}

struct encoder *encoder_derive(const struct encoder *parent, const struct weights *changes,
                               struct error *err)
{
    return load_encoder(
        (struct encoder){parent->device, parent->model, parent, .weights = *changes}, err);
}

void encoder_free(struct encoder *encoder)
{
    if (encoder)
        encoder->device->ops->encoder_free(encoder);
}

struct workspace *workspace_new(struct device *device, size_t rows, struct error *err)
{
    struct workspace *workspace =
        device->ops->workspace_new(device, round_up(rows, device->row_multiple), err);

    if (!workspace)
        return NULL;
    workspace->device = device;
    if (batch_init(&workspace->batch, rows, device->row_multiple, err))
        return workspace;
    workspace_free(workspace);
    return NULL;
}

void workspace_free(struct workspace *workspace)
{
    if (!workspace)
        return;
    batch_release(&workspace->batch);
    workspace->device->ops->workspace_free(workspace);
}

bool encoder_forward(const struct encoder *encoder, struct workspace *workspace,
                     struct forward_args args, struct error *err)
{
    return encoder->device->ops->forward(encoder, workspace, &args, err);
}

struct tape *tape_new(struct device *device, struct error *err)
{
    return device->ops->tape_new(device, err);
}

void tape_free(struct tape *tape)
{
    if (tape)
        tape->device->ops->tape_free(tape);
}

bool batch_init(struct batch *batch, size_t capacity, size_t row_multiple, struct error *err)
{
    capacity = round_up(capacity, row_multiple);
    *batch = (struct batch){
        .ids = memory_new(capacity, sizeof *batch->ids, err),
        .sequences = memory_new(capacity, sizeof *batch->sequences, err),
        .poolings = memory_new(capacity, sizeof *batch->poolings, err),
        .capacity = capacity,
        .row_multiple = row_multiple,
    };
    return batch->ids && batch->sequences && batch->poolings;
}

void batch_release(struct batch *batch)
{
    free(batch->ids);
    free(batch->sequences);
    free(batch->poolings);
}

void batch_clear(struct batch *batch)
{
    batch->count = 0;
    batch->tokens = 0;
}

void batch_add_pooling(struct batch *batch, const struct pooling *pooling)
{
    const uint32_t *ids = pooling->sequence.ids;
    size_t count = pooling->sequence.count;

    assert(count > 0 && count <= batch->capacity - batch->tokens);
    batch->poolings[batch->count] = *pooling;
    batch->sequences[batch->count++] = (struct span){batch->tokens, batch->tokens + count};
    for (size_t i = 0; i < count; i++)
        batch->ids[batch->tokens++] = ids ? ids[i] : 0;
}

void batch_add(struct batch *batch, const uint32_t *ids, size_t count)
{
    batch_add_pooling(batch, &(struct pooling){.sequence = {ids, count}});
}
