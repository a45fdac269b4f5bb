#include "vocabulary.h"

#include "hash.h"

#include "syzencoder/base/memory.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Ids index a table, so one huge id must not be able to claim all memory. */
#define MAX_ID ((1 << 21) - 1)

bool vocabulary_reserve(struct vocabulary *vocabulary, size_t count, struct error *err)
{
    size_t slots = slots_for(count);

    vocabulary->slots = memory_new(slots, sizeof *vocabulary->slots, err);
    if (!vocabulary->slots)
        return false;
    for (size_t i = 0; i < slots; i++)
        vocabulary->slots[i] = NO_TOKEN;
    vocabulary->slot_mask = slots - 1;
    return true;
}

/* The slot that holds the spelling, or else the empty one where it belongs. */
static uint32_t *find_slot(const struct vocabulary *vocabulary, const char *spelling, size_t size)
{
    for (size_t i = hash_bytes(spelling, size);; i++) {
        uint32_t *slot = &vocabulary->slots[i & vocabulary->slot_mask];

        if (*slot == NO_TOKEN)
            return slot;

        const struct piece *piece = &vocabulary->pieces[*slot];
        if (piece->size == size &&
            memcmp(vocabulary_spelling(vocabulary, piece), spelling, size) == 0)
            return slot;
    }
}

static bool claim_id(struct vocabulary *vocabulary, long long id, struct error *err)
{
    if (id < 0 || id > MAX_ID)
        return error_set(err, ERROR_INVALID, "its id is not a number from 0 to %d", MAX_ID);
    if (vocabulary_piece(vocabulary, id))
        return error_set(err, ERROR_INVALID, "another token has its id, %lld", id);

    struct piece *pieces =
        memory_grow(vocabulary->pieces, &vocabulary->capacity, id + 1, sizeof *pieces, err);
    if (!pieces)
        return false;
    vocabulary->pieces = pieces;
    while (vocabulary->size <= (size_t)id)
        pieces[vocabulary->size++] = (struct piece){0};
    return true;
}

struct piece *vocabulary_add(struct vocabulary *vocabulary, const char *spelling, long long id,
                             struct error *err)
{
    size_t start = vocabulary->text.size, size = strlen(spelling);

    assert(vocabulary->count < vocabulary->slot_mask);
    buffer_append(&vocabulary->text, spelling, size + 1);
    if (!buffer_check(&vocabulary->text, err) || !claim_id(vocabulary, id, err)) {
        error_prefix(err, "token '%.64s'", spelling);
        return NULL;
    }
    vocabulary->pieces[id] = (struct piece){.start = start, .size = size, .exists = true};
    *find_slot(vocabulary, spelling, size) = id;
    vocabulary->count++;
    return &vocabulary->pieces[id];
}

uint32_t vocabulary_find(const struct vocabulary *vocabulary, const char *spelling, size_t size)
{
    return *find_slot(vocabulary, spelling, size);
}

const struct piece *vocabulary_piece(const struct vocabulary *vocabulary, uint32_t id)
{
    return id < vocabulary->size && vocabulary->pieces[id].exists ? &vocabulary->pieces[id] : NULL;
}

void vocabulary_release(struct vocabulary *vocabulary)
{
    buffer_release(&vocabulary->text);
    free(vocabulary->pieces);
    free(vocabulary->slots);
    *vocabulary = (struct vocabulary){0};
}
