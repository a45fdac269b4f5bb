/*
 * Tokens by id and by spelling. Spellings are in GPT-2's byte alphabet, which keeps them printable:
 * a visible Latin-1 character stands for its own byte, and the other 68 bytes take the characters
 * from U+0100 up.
 */
#pragma once

#include "syzencoder/base/hash.h"

#define NO_TOKEN             UINT32_MAX
#define ALPHABET_LAST_LETTER 0x143

/* False if the code point is no letter of the alphabet. */
bool alphabet_byte_of(uint32_t letter, unsigned char *byte);

/* Appends the spelling of `bytes`, in UTF-8. */
void alphabet_spell(struct buffer *out, const char *bytes, size_t size);

/* Appends the bytes that `text` spells. If it is no spelling, appends nothing and returns false. */
bool alphabet_read(struct buffer *out, const char *text, size_t size);

struct piece {
    uint32_t number; /* of its spelling */
    bool exists;     /* ids may have gaps */
    bool in_model;   /* spelled in the byte alphabet; else it is only an added token, and literal */
    bool added;
    bool special;
};

/* A zeroed struct is empty. */
struct vocabulary {
    struct strings spellings; /* its index counts the tokens */
    uint32_t *ids;            /* by a spelling's number */
    struct piece *pieces;     /* by id */
    size_t size;              /* one more than the largest id */
    size_t id_capacity, piece_capacity;
};

/* Adds a token whose spelling is new. The result lasts until the next is added. */
struct piece *vocabulary_add(struct vocabulary *vocabulary, const char *spelling, long long id,
                             struct error *err);

/* The id, or NO_TOKEN. */
uint32_t vocabulary_find(const struct vocabulary *vocabulary, const char *spelling, size_t size);

/* NULL if there is no such id. */
const struct piece *vocabulary_piece(const struct vocabulary *vocabulary, uint32_t id);

void vocabulary_release(struct vocabulary *vocabulary);
