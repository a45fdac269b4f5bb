/* SHA-256 digests and their hexadecimal form. */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

enum { DIGEST_SIZE = 32, DIGEST_HEX_SIZE = 2 * DIGEST_SIZE + 1 };

struct digest {
    uint8_t bytes[DIGEST_SIZE];
};

struct digest digest_of(const void *bytes, size_t size);

/* Of several runs of bytes, end to end. */
struct digest digest_of_parts(const struct iovec *parts, size_t count);

/* Its first 64 bits. */
uint64_t digest_short(const void *bytes, size_t size);

/* Copies `text`, which may be NULL, if it is a digest as digest_to_hex() writes one. */
bool digest_copy_hex(char out[DIGEST_HEX_SIZE], const char *text);

/* Hashes the whole of an open file without moving its offset. `path` is for messages. */
bool digest_of_file(struct digest *out, int fd, const char *path, struct error *err);

/* The same for the bytes from `start` on. */
bool digest_of_file_from(struct digest *out, int fd, const char *path, size_t start,
                         struct error *err);

void digest_to_hex(char out[DIGEST_HEX_SIZE], const struct digest *digest);
