#include "batcher.h"

/* Below this a sequence is too short to fill the products alone, and gains from any company. */
enum { SHORT_LENGTH = 64 };

void batcher_init(struct batcher *batcher, size_t budget)
{
    list_init(&batcher->lanes);
    batcher->budget = budget;
}

void batcher_lane_init(struct batcher_lane *lane, const void *kind)
{
    list_init(&lane->turn);
    list_init(&lane->items);
    lane->kind = kind;
}

void batcher_add(struct batcher *batcher, struct batcher_lane *lane, struct batcher_item *item)
{
    if (list_is_empty(&lane->items))
        list_append(&batcher->lanes, &lane->turn);
    list_append(&lane->items, &item->link);
    item->lane = lane;
}

void batcher_remove(struct batcher_item *item)
{
    if (!item->lane)
        return;
    list_remove(&item->link);
    if (list_is_empty(&item->lane->items))
        list_remove(&item->lane->turn);
    item->lane = NULL;
}

/* A batch ends all at once, so a short sequence should not have to wait for a long one. */
static bool are_alike(size_t a, size_t b)
{
    return max_size(a, b) <= 2 * max_size(min_size(a, b), SHORT_LENGTH);
}

static bool suits(const struct batcher *batcher, const struct batcher_fill *fill,
                  const struct batcher_item *item)
{
    return item->lane->kind == fill->kind && are_alike(item->length, fill->first_length) &&
           fill->tokens + item->length <= batcher->budget;
}

struct batcher_item *batcher_take(struct batcher *batcher, struct batcher_fill *fill)
{
    list_for_each (turn, &batcher->lanes) {
        struct batcher_lane *lane = CONTAINER_OF(turn, struct batcher_lane, turn);
        struct batcher_item *item = CONTAINER_OF(lane->items.next, struct batcher_item, link);

        if (fill->tokens == 0)
            *fill = (struct batcher_fill){.kind = lane->kind, .first_length = item->length};
        else if (!suits(batcher, fill, item))
            continue;
        fill->tokens += item->length;
        list_remove(turn);
        list_append(&batcher->lanes, turn);
        batcher_remove(item);
        return item;
    }
    return NULL;
}
