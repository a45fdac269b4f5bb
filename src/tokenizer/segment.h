/* A run of the text on its way from one stage of the tokenizer to the next. */
#pragma once

#include "syzencoder/base/span.h"
#include "syzencoder/base/utf8.h"

struct segment {
    const char *bytes;
    size_t size;
    size_t offset; /* of its first real byte in the text */
    bool prefixed; /* bytes[0] is a space that the text does not have */

    /*
     * The text may continue past `size`. From such an open segment, a stage passes on only what no
     * later byte could change, followed by at most one open segment.
     */
    bool open;
};

/* Where bytes[index] lies in the text. */
static inline size_t segment_position(struct segment segment, size_t index)
{
    return segment.offset + index - (segment.prefixed && index > 0);
}

static inline struct span segment_locate(struct segment segment, struct span span)
{
    return (struct span){segment_position(segment, span.start),
                         segment_position(segment, span.end)};
}

static inline struct segment segment_slice(struct segment segment, struct span span, bool open)
{
    return (struct segment){
        .bytes = segment.bytes + span.start,
        .size = span_length(span),
        .offset = segment_position(segment, span.start),
        .prefixed = segment.prefixed && span.start == 0,
        .open = open,
    };
}

/* Moves `index`, which is below `size`, back to where it cuts no UTF-8 character. */
static inline size_t segment_align(struct segment segment, size_t index)
{
    for (size_t back = 0; back <= 3 && back <= index; back++) {
        if (!utf8_is_continuation(segment.bytes[index - back]))
            return index - back;
    }
    return index;
}
