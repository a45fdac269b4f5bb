/* The distinct words of the training text, in the order that they first came, and their counts. */
#pragma once

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/digest.h"

struct word {
    uint32_t start; /* in the text */
    uint32_t size;
    uint32_t count; /* stays at UINT32_MAX once there */
};

/* A zeroed struct is empty. */
struct words {
    struct buffer text;
    struct word *list;
    size_t count;
    size_t capacity;
    uint32_t *slots; /* a hash table of indexes, from 1 */
    size_t slot_count;
};

/* The bytes and the number of the distinct words together stay below UINT32_MAX. */
bool words_add(struct words *words, const char *bytes, size_t size, struct error *err);

struct digest words_digest(const struct words *words);

void words_release(struct words *words);
