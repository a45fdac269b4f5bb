/*
 * Where a model's passes run. Callers hand over host memory and get host memory back, and never
 * learn where weights or activations lie. Any number of threads may share a device.
 */
#pragma once

#include "syzencoder/kernels/backend.h"
#include "syzencoder/model/config.h"

struct device_settings {
    enum precision precision;
    struct backend_settings cpu; /* every device leaves some work to the host's threads */
    size_t workers;              /* forward passes at once; 0 lets the device choose */
    size_t batch_tokens;         /* in one of them; likewise */
};

struct device {
    const struct model_config *config;
    struct device_settings settings; /* with every automatic choice made */
    size_t training_tokens;          /* in a pass that goes backward to the weights */

    /* Private to encoder/. */
    const struct device_ops *ops;
    struct backend *cpu;
    size_t row_multiple; /* a batch is padded to this */
    size_t path_tokens;  /* in a pass of integrated gradients, unless one sequence has more */
};

/* A device serves models of one shape. `config` must outlive it. */
struct device *device_open(const struct device_settings *settings,
                           const struct model_config *config, struct error *err);

/* The host's threads, for other work that should share their slots with the passes. */
static inline struct backend *device_backend(const struct device *device)
{
    return device->cpu;
}

/* The instruction set that its encoders multiply with. */
const char *device_instructions(const struct device *device);

/* Free whatever was made on it first. */
void device_close(struct device *device);
