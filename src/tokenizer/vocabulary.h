/* Tokens by id and by spelling. */
#pragma once

#include "syzencoder/base/buffer.h"

#include <stdint.h>

#define NO_TOKEN UINT32_MAX

struct piece {
    uint32_t start; /* in the vocabulary's text */
    uint32_t size;
    bool exists;   /* ids may have gaps */
    bool in_model; /* spelled in the byte alphabet; else it is only an added token, and literal */
    bool added;
    bool special;
};

/* A zeroed struct is empty. */
struct vocabulary {
    struct buffer text; /* every spelling, with a NUL after each */
    struct piece *pieces;
    size_t size; /* one more than the largest id */
    size_t capacity;
    size_t count;
    uint32_t *slots; /* a hash table of ids */
    size_t slot_mask;
};

/* Makes room to look up `count` tokens, which is as many as may be added. Call it first. */
bool vocabulary_reserve(struct vocabulary *vocabulary, size_t count, struct error *err);

/* Adds a token whose spelling is new. The result lasts until the next call. */
struct piece *vocabulary_add(struct vocabulary *vocabulary, const char *spelling, long long id,
                             struct error *err);

/* The id, or NO_TOKEN. */
uint32_t vocabulary_find(const struct vocabulary *vocabulary, const char *spelling, size_t size);

/* NULL if there is no such id. */
const struct piece *vocabulary_piece(const struct vocabulary *vocabulary, uint32_t id);

static inline const char *vocabulary_spelling(const struct vocabulary *vocabulary,
                                              const struct piece *piece)
{
    return vocabulary->text.data + piece->start;
}

void vocabulary_release(struct vocabulary *vocabulary);
