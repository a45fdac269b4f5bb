/* The distinct words of the training text, in the order that they first came, and their counts. */
#pragma once

#include "syzencoder/base/digest.h"
#include "syzencoder/base/hash.h"

/* A zeroed struct is empty. */
struct words {
    struct strings strings; /* its text stays below 4 GiB */
    uint32_t *counts;       /* each stays at UINT32_MAX once there */
    size_t capacity;
};

bool words_add(struct words *words, const char *bytes, size_t size, struct error *err);

/* Checkpoints store it, so it must not change. */
struct digest words_digest(const struct words *words);

void words_release(struct words *words);
