/*
 * What a manager's /cover?jsonl=1 says of each PC: a frame for its function, and one for each that
 * was inlined there. /rawcover gives the same PCs: both are moved back from the return address.
 */
#pragma once

#include "stream.h"

/* A zeroed struct is empty. */
struct frames {
    struct frame *list; /* by PC */
    size_t count, capacity;
    struct strings places; /* FILE, a NUL, FUNCTION */
    struct buffer scratch;
    size_t pcs, unknown_pcs; /* that frames_cover() was given */
};

bool frames_read(struct frames *frames, struct stream *stream, struct error *err);

/* Adds every function, with its files and lines. */
bool frames_list_functions(const struct frames *frames, struct function_table *table,
                           struct error *err);

/* Gives `coverage` what an export has for the PCs in `lines`, a reply of /rawcover. */
bool frames_cover(struct frames *frames, const struct buffer *lines, struct raw_coverage *coverage,
                  struct error *err);

void frames_release(struct frames *frames);
