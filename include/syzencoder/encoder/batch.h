/* Sequences of tokens laid end to end, one row each. */
#pragma once

#include "syzencoder/base/error.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/span.h"
#include "syzencoder/kernels/linear.h"

struct batch {
    uint32_t *ids;          /* [capacity] */
    struct span *sequences; /* the rows of each */
    size_t count;
    size_t tokens;
    size_t capacity; /* in rows */
};

bool batch_init(struct batch *batch, size_t capacity, struct error *err);
void batch_release(struct batch *batch);

void batch_clear(struct batch *batch);

/* The sequence must not be empty, and must fit. NULL `ids` are all zeros. */
void batch_add(struct batch *batch, const uint32_t *ids, size_t count);

/* The rows that get computed: the tokens, then padding that no token attends to. */
static inline size_t batch_rows(const struct batch *batch)
{
    return round_up(batch->tokens, ROW_MULTIPLE);
}
