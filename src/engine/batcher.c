#include "batcher.h"

/* A shorter sequence is too few rows for an efficient matmul, and gains from any batch. */
enum { SHORT_LENGTH = 64 };

void batcher_init(struct batcher *batcher, size_t batch_tokens)
{
    list_init(&batcher->requests);
    batcher->batch_tokens = batch_tokens;
}

void request_queue_init(struct request_queue *request, const struct encoder *encoder)
{
    list_init(&request->link);
    list_init(&request->items);
    request->encoder = encoder;
}

void batcher_add(struct batcher *batcher, struct request_queue *request, struct batcher_item *item)
{
    if (list_is_empty(&request->items))
        list_append(&batcher->requests, &request->link);
    list_append(&request->items, &item->link);
    item->owner = request;
}

void batcher_remove(struct batcher_item *item)
{
    if (!item->owner)
        return;
    list_remove(&item->link);
    if (list_is_empty(&item->owner->items))
        list_remove(&item->owner->link);
    item->owner = NULL;
}

static bool batcher_fits(const struct batcher *batcher, const struct batcher_fill *fill,
                         const struct batcher_item *item)
{
    /* A batch ends all at once, so a short sequence should not have to wait for a long one. */
    size_t shorter = max_size(min_size(item->length, fill->first_length), SHORT_LENGTH);
    bool similar_length = max_size(item->length, fill->first_length) <= 2 * shorter;

    return item->owner->encoder == fill->encoder && similar_length &&
           fill->tokens + item->length <= batcher->batch_tokens;
}

struct batcher_item *batcher_take(struct batcher *batcher, struct batcher_fill *fill)
{
    list_for_each (link, &batcher->requests) {
        struct request_queue *request = CONTAINER_OF(link, struct request_queue, link);
        struct batcher_item *item = CONTAINER_OF(request->items.next, struct batcher_item, link);

        if (fill->tokens == 0)
            *fill = (struct batcher_fill){request->encoder, .first_length = item->length};
        else if (!batcher_fits(batcher, fill, item))
            continue;
        fill->tokens += item->length;
        list_remove(link);
        list_append(&batcher->requests, link);
        batcher_remove(item);
        return item;
    }
    return NULL;
}
