#pragma once

#include "syzencoder/base/buffer.h"

/* Whether `fd` is a terminal that understands escape sequences. */
bool terminal_is_capable(int fd);

/* Replaces the last line of standard error. */
void terminal_redraw(const char *line);

/* Puts '?' for whatever in outside text could drive a terminal. Returns the new size. */
size_t terminal_make_safe(char *text, size_t size);

/* Appends a safe copy. */
void terminal_append_safe(struct buffer *out, const char *text, size_t size);
