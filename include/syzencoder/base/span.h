#pragma once

#include <stdbool.h>
#include <stddef.h>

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
