#include "syzencoder/encoder/packed_head.h"

#include "syzencoder/base/macros.h"

struct linear *packed_head_new(const struct device *device, const struct linear_weights *plain,
                               struct error *err)
{
    struct compute_context *ctx = compute_acquire(device->cpu);
    struct linear *head = linear_new(ctx, plain, err);

    compute_release(ctx);
    return head;
}

bool packed_head_apply(const struct device *device, const struct linear *head, float *logits,
                       const float *inputs, size_t rows, struct error *err)
{
    struct linear_args args = {.in = inputs, .rows = round_up(rows, ROW_MULTIPLE)};
    struct compute_context *ctx = compute_acquire(device->cpu);

    args.out = logits;

    bool ok = linear_apply(ctx, head, &args, err);
    compute_release(ctx);
    return ok;
}
