/*
 * Chooses what goes into a batch. Each request is a lane of items, and lanes take turns: a batch
 * starts with the lane that has waited longest, and fills with items of like length from any lane
 * of the same kind. It never waits for more, so it needs no clock. It has no lock and never
 * allocates.
 */
#pragma once

#include "syzencoder/base/list.h"

struct batcher_lane {
    struct list turn;
    struct list items;
    const void *kind;
};

struct batcher_item {
    struct list link;
    struct batcher_lane *lane; /* NULL unless it is queued */
    size_t length;
};

struct batcher {
    struct list lanes; /* those with items, the longest waiting first */
    size_t budget;     /* tokens in a batch, unless its first item alone has more */
};

/* A batch being filled. A zeroed one is empty. */
struct batcher_fill {
    const void *kind;
    size_t first_length;
    size_t tokens;
};

void batcher_init(struct batcher *batcher, size_t budget);
void batcher_lane_init(struct batcher_lane *lane, const void *kind);

/* Only a lane's next item is ever considered, so add them in order of length. */
void batcher_add(struct batcher *batcher, struct batcher_lane *lane, struct batcher_item *item);

/* Does nothing if the item is not queued. */
void batcher_remove(struct batcher_item *item);

/* Removes and returns the next item for this batch, or NULL if none suits it. */
struct batcher_item *batcher_take(struct batcher *batcher, struct batcher_fill *fill);

static inline bool batcher_is_empty(const struct batcher *batcher)
{
    return list_is_empty(&batcher->lanes);
}
