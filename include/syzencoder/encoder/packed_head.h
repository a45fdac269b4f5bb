/* A linear head with thousands of outputs, packed once to serve on the host's threads. */
#pragma once

#include "syzencoder/encoder/device.h"
#include "syzencoder/kernels/linear.h"

/* Free it with linear_free(), before the device. */
struct linear *packed_head_new(const struct device *device, const struct linear_weights *plain,
                               struct error *err);

/* Both matrices need room for `rows` rounded up to ROW_MULTIPLE. Waits for a slot. */
bool packed_head_apply(const struct device *device, const struct linear *head, float *logits,
                       const float *inputs, size_t rows, struct error *err);
