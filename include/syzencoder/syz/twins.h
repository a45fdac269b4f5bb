/* Twins are programs that differ only in their addresses and in the numbers of their resources. */
#pragma once

#include "syzencoder/base/buffer.h"

/*
 * Appends a text that a program shares with its twins alone. Unlike a form, it leaves out nothing
 * else. `*length` gets the bytes of the program's calls, as a corpus.db would hold them.
 */
bool twins_write(struct buffer *out, size_t *length, const char *source, size_t size,
                 struct error *err);
