/*
 * A program's pooled vectors. The engine pools within one window, so a vector whose tokens lie in
 * several is asked for in pieces, and the pieces are then averaged by their lengths.
 */
#pragma once

#include "syzencoder/api/query.h"

/* A zeroed struct is empty. */
struct vectors {
    float *values; /* [count][width] once merged */
    size_t count;
    size_t width;
    struct span *pieces; /* rows of a window */
    size_t *owners;      /* the vector that each piece is part of, in rising order */
    size_t piece_count;
};

size_t vectors_wanted(const struct input *input, enum pooling_kind pooling);

bool vectors_plan(struct vectors *vectors, struct job *job, const struct input *input,
                  enum pooling_kind pooling, size_t width, struct error *err);

/* After the job has run. */
void vectors_merge(struct vectors *vectors);

void vectors_write(struct buffer *out, const float *vector, size_t width, enum encoding encoding);

void vectors_release(struct vectors *vectors);
