/* A BERT encoder on a device, and its forward pass. Any number of threads may run one at once. */
#pragma once

#include "syzencoder/base/macros.h"
#include "syzencoder/base/span.h"
#include "syzencoder/encoder/device.h"
#include "syzencoder/model/model.h"

#include <stdatomic.h>

#define NOT_FINITE_MESSAGE "the model computed a NaN or an infinity: its weights may be damaged"

struct sequence {
    const uint32_t *ids;
    size_t count;
};

/* out[span_count][hidden] = the mean of the sequence's final states over each span of tokens. */
struct pooling {
    float *out;
    struct sequence sequence;
    const struct span *spans;
    size_t span_count;
};

/* Sequences laid end to end, with one row for each token. */
struct batch {
    uint32_t *ids;            /* [capacity] */
    struct span *sequences;   /* [count]: the rows of each */
    struct pooling *poolings; /* [count]: what is wanted of each */
    size_t count;
    size_t tokens;
    size_t capacity; /* in rows */
    size_t row_multiple;
};

bool batch_init(struct batch *batch, size_t capacity, size_t row_multiple, struct error *err);
void batch_release(struct batch *batch);
void batch_clear(struct batch *batch);

/* The sequence must not be empty, and must fit. NULL `ids` are all zeros. */
void batch_add(struct batch *batch, const uint32_t *ids, size_t count);

/* The same, and asks for its vectors. */
void batch_add_pooling(struct batch *batch, const struct pooling *pooling);

/* The rows that are computed: the tokens, then padding that no token attends to. */
static inline size_t batch_rows(const struct batch *batch)
{
    return round_up(batch->tokens, batch->row_multiple);
}

/* Each device adds its own members to this struct and the next. */
struct encoder {
    struct device *device;
    const struct model *model;
    const struct encoder *parent; /* the one that it is derived from, or NULL */
    struct weights weights;       /* those that are not the parent's */
    uint64_t serial;              /* never the same for two encoders, even after one is freed */
};

/* All the memory that a forward pass writes. It serves one pass at a time. */
struct workspace {
    struct device *device;
    struct batch batch; /* for the caller to fill */
};

/* `model` must outlive the encoder. */
struct encoder *encoder_new(struct device *device, const struct model *model, struct error *err);

/* `parent` with the layers or embeddings that `changes` has. It shares the rest, so both must last.
 */
struct encoder *encoder_derive(const struct encoder *parent, const struct weights *changes,
                               struct error *err);

void encoder_free(struct encoder *encoder);

struct workspace *workspace_new(struct device *device, size_t rows, struct error *err);
void workspace_free(struct workspace *workspace);

struct forward_args {
    size_t skipped_layers;   /* at the top */
    float *states;           /* if set, receives every token's: [tokens][hidden] */
    const atomic_bool *stop; /* setting it may end the pass early, with ERROR_CANCELLED */
};

/* Runs the workspace's batch, and writes its poolings. */
bool encoder_forward(const struct encoder *encoder, struct workspace *workspace,
                     struct forward_args args, struct error *err);
