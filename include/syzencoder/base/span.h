#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* The half-open range [start, end) of bytes, tokens or rows. */
struct span {
    size_t start;
    size_t end;
};

static inline size_t span_length(struct span span)
{
    return span.end - span.start;
}

static inline bool spans_overlap(struct span a, struct span b)
{
    return a.start < b.end && b.start < a.end;
}

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool span_starts_with(const char *text, struct span span, const char *prefix)
{
    return span_length(span) >= strlen(prefix) &&
           memcmp(text + span.start, prefix, strlen(prefix)) == 0;
}
