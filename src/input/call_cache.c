#include "syzencoder/input/call_cache.h"

#include "syzencoder/base/cache.h"
#include "syzencoder/base/memory.h"

#include <pthread.h>
#include <stdlib.h>

struct call_cache {
    pthread_mutex_t lock;
    struct cache ids;
    size_t leading, trailing; /* of the post-processor's tokens, which are the same in any text */
};

struct call_cache *call_cache_new(size_t bytes, struct error *err)
{
    struct call_cache *cache = memory_new(1, sizeof *cache, err);

    if (!cache)
        return NULL;
    pthread_mutex_init(&cache->lock, NULL);
    if (cache_init(&cache->ids, bytes, err))
        return cache;
    call_cache_free(cache);
    return NULL;
}

void call_cache_free(struct call_cache *cache)
{
    if (!cache)
        return;
    cache_release(&cache->ids);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

bool call_cache_encode(struct call_cache *cache, const struct tokenizer *tokenizer,
                       struct tokens *out, const char *text, size_t size, size_t limit,
                       struct error *err)
{
    struct digest key =
        digest_of_parts((struct iovec[]){{&limit, sizeof limit}, {(void *)text, size}}, 2);
    size_t bytes = 0;
    bool ok = true;

    pthread_mutex_lock(&cache->lock);
    const uint32_t *ids = cache_find(&cache->ids, &key, &bytes);
    *out = (struct tokens){out->ids, out->offsets, .capacity = out->capacity,
                           .leading = cache->leading, .trailing = cache->trailing};
    for (size_t i = 0; ok && i < bytes / sizeof *ids; i++)
        ok = tokens_append(out, ids[i], (struct span){0, 0}, err);
    pthread_mutex_unlock(&cache->lock);
    if (ids)
        return ok;
    if (!tokenizer_encode(tokenizer, out, text, size, limit, err))
        return false;

    /* Ids alone could not say where bytes were dropped. */
    if (out->dropped == 0 && out->count > 0) {
        pthread_mutex_lock(&cache->lock);
        cache->leading = out->leading;
        cache->trailing = out->trailing;
        cache_put(&cache->ids, &key, out->ids, out->count * sizeof *out->ids);
        pthread_mutex_unlock(&cache->lock);
    }
    return true;
}
