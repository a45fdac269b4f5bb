#include "syzencoder/encoder/batch.h"

#include "syzencoder/base/memory.h"

#include <assert.h>
#include <stdlib.h>

bool batch_init(struct batch *batch, size_t capacity, struct error *err)
{
    *batch = (struct batch){.capacity = round_up(capacity, ROW_MULTIPLE)};
    batch->ids = memory_new(batch->capacity, sizeof *batch->ids, err);
    batch->sequences = memory_new(batch->capacity, sizeof *batch->sequences, err);
    return batch->ids && batch->sequences;
}

void batch_release(struct batch *batch)
{
    free(batch->ids);
    free(batch->sequences);
}

void batch_clear(struct batch *batch)
{
    batch->count = 0;
    batch->tokens = 0;
}

void batch_add(struct batch *batch, const uint32_t *ids, size_t count)
{
    assert(count > 0 && count <= batch->capacity - batch->tokens);
    batch->sequences[batch->count++] = (struct span){batch->tokens, batch->tokens + count};
    for (size_t i = 0; i < count; i++)
        batch->ids[batch->tokens++] = ids ? ids[i] : 0;
}
