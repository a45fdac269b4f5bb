/* Keeps dumps and padding in the training text from using up the vocabulary. */
#pragma once

#include "syzencoder/base/buffer.h"

/*
 * Replaces the contents of `out` with `text`, where first a character that repeats is cut to 32,
 * and then a run of hexadecimal digits that follows no x or X is cut to 8.
 */
bool shorten_runs(struct buffer *out, const char *text, size_t size, struct error *err);
