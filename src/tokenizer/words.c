#include "words.h"

#include "hash.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

/* The slot that holds the word, or else the empty one where it belongs. */
static uint32_t *find_slot(const struct words *words, const char *bytes, size_t size)
{
    for (size_t i = fnv_bytes(bytes, size);; i++) {
        uint32_t *slot = &words->slots[i & (words->slot_count - 1)];

        if (*slot == 0)
            return slot;

        const struct word *word = &words->list[*slot - 1];
        if (word->size == size && memcmp(words->text.data + word->start, bytes, size) == 0)
            return slot;
    }
}

static bool words_grow(struct words *words, struct error *err)
{
    struct word *list =
        memory_grow(words->list, &words->capacity, words->count + 1, sizeof *list, err);

    if (!list)
        return false;
    words->list = list;
    free(words->slots);
    words->slot_count = slots_for(words->capacity);
    words->slots = memory_new(words->slot_count, sizeof *words->slots, err);
    for (size_t i = 0; words->slots && i < words->count; i++)
        *find_slot(words, words->text.data + list[i].start, list[i].size) = i + 1;
    return words->slots != NULL;
}

static bool words_append(struct words *words, const char *bytes, size_t size, struct error *err)
{
    if (words->text.size + size + words->count + 1 >= UINT32_MAX)
        return error_set(err, ERROR_TOO_LARGE,
                         "the distinct words take over 4 GiB: train on a sample of the programs");
    words->list[words->count++] = (struct word){words->text.size, size, .count = 0};
    buffer_append(&words->text, bytes, size);
    return buffer_check(&words->text, err);
}

bool words_add(struct words *words, const char *bytes, size_t size, struct error *err)
{
    if (words->count == words->capacity && !words_grow(words, err))
        return false;

    uint32_t *slot = find_slot(words, bytes, size);
    if (*slot == 0) {
        if (!words_append(words, bytes, size, err))
            return false;
        *slot = words->count;
    }

    struct word *word = &words->list[*slot - 1];
    word->count += word->count < UINT32_MAX;
    return true;
}

struct digest words_digest(const struct words *words)
{
    if (words->count == 0)
        return digest_of("", 0);

    struct digest parts[] = {
        digest_of(words->text.data, words->text.size),
        digest_of(words->list, words->count * sizeof *words->list),
    };
    return digest_of(parts, sizeof parts);
}

void words_release(struct words *words)
{
    buffer_release(&words->text);
    free(words->list);
    free(words->slots);
    *words = (struct words){0};
}
