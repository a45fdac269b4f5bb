/*
 * Chooses what goes into a batch. Each request has its own queue of sequences, and the queues are
 * served round-robin: a batch starts with the one that has waited longest, and fills with sequences
 * of similar length for the same encoder. It never waits for more, so it needs no clock. It has no
 * lock and never allocates.
 */
#pragma once

#include "syzencoder/base/list.h"

struct request_queue {
    struct list link;
    struct list items;
    const struct encoder *encoder;
    struct request_queue *sibling; /* the request's queue for another encoder */
};

struct batcher_item {
    struct list link;
    struct request_queue *owner; /* NULL unless it is queued */
    size_t length;               /* in tokens */
};

struct batcher {
    struct list requests; /* those with items, the longest waiting first */
    size_t batch_tokens;  /* the most in a batch, unless its first item alone has more */
};

/* A batch being filled. A zeroed one is empty. */
struct batcher_fill {
    const struct encoder *encoder;
    size_t first_length;
    size_t tokens;
};

void batcher_init(struct batcher *batcher, size_t batch_tokens);
void request_queue_init(struct request_queue *request, const struct encoder *encoder);

/* Only the first item of a request is ever considered, so add them in order of length. */
void batcher_add(struct batcher *batcher, struct request_queue *request, struct batcher_item *item);

/* Does nothing if the item is not queued. */
void batcher_remove(struct batcher_item *item);

/* Removes and returns the next item for this batch, or NULL if none fits. */
struct batcher_item *batcher_take(struct batcher *batcher, struct batcher_fill *fill);

static inline bool batcher_is_empty(const struct batcher *batcher)
{
    return list_is_empty(&batcher->requests);
}
