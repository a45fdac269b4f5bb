/* One file of a model, as the hub describes it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { HUB_SHA1_DIGITS = 40, HUB_SHA256_DIGITS = 64 };

/* A mirror may leave out any of the last three. */
struct hub_file {
    const char *model;
    const char *revision;
    const char *name;
    char commit[HUB_SHA1_DIGITS + 1];     /* or empty */
    char checksum[HUB_SHA256_DIGITS + 1]; /* a SHA-256, a git blob's SHA-1, or empty */
    int64_t size;                         /* or -1 */
};

/* Commits and checksums become paths, so nothing else may pass for one. */
static inline bool hub_is_hash(const char *text, size_t digits)
{
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}
