/* What the hub says of a file, in the headers of a reply and of the redirects that led to it. */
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

struct hub_reply {
    long status;
    bool delimited; /* a body that is cut short will be noticed */
    bool names_commit;
    int64_t length; /* or -1 */
    char etag[HUB_SHA256_DIGITS + 1];
    char error_code[32];
    char error_message[200];
    int64_t reset_seconds; /* until the rate limit is lifted, or -1 */
};

struct hub_headers {
    struct hub_reply reply; /* the latest */
    bool redirected;
    char commit[HUB_SHA1_DIGITS + 1];
    char linked_etag[HUB_SHA256_DIGITS + 1];
    int64_t linked_size; /* or -1 */
};

void hub_headers_init(struct hub_headers *headers);

/* Takes a status line or a header. Values that make no sense count as missing. */
void hub_headers_add(struct hub_headers *headers, const char *line, size_t size);

/* Fills in the commit, checksum and size. */
void hub_headers_describe(const struct hub_headers *headers, struct hub_file *file);
