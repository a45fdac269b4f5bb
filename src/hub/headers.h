/* What the hub says of a file, in the headers of a reply and of the redirects that led to it. */
#pragma once

#include "syzencoder/remote/client.h"

#include <string.h>

enum { HUB_SHA1_DIGITS = 40, HUB_SHA256_DIGITS = 64 };

/* A mirror may leave out any of the last three. */
struct hub_file {
    const char *model;
    const char *revision;
    const char *name;
    bool absent;                          /* the hub said that there is none */
    char commit[HUB_SHA1_DIGITS + 1];     /* or empty */
    char checksum[HUB_SHA256_DIGITS + 1]; /* a SHA-256, a git blob's SHA-1, or empty */
    int64_t size;                         /* or -1 */
};

/* Commits and checksums become paths, so only hexadecimal digits are accepted. */
static inline bool hub_is_hash(const char *text, size_t digits)
{
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

/* Takes the commit, checksum and size from one reply. Values that make no sense count as missing.
 */
void hub_headers_describe(struct hub_file *file, const struct transfer *reply, bool redirected);

/* Whether a body that is cut short will be noticed. */
bool hub_headers_delimit_body(const struct transfer *reply);

/* The seconds that the hub wants us to wait before the next request, or 0. */
int64_t hub_headers_pause(const struct transfer *reply);
