#pragma once

#include "syzencoder/base/json.h"

/* Whether `fd` is a terminal that understands escape sequences. */
bool terminal_is_capable(int fd);

/* Replaces the last line of standard error. */
void terminal_redraw(const char *line);

/* Appends text from outside with '?' for whatever could drive the terminal. */
void terminal_append_safe(struct buffer *out, const char *text, size_t size);

/* The same for a program's id: a string or an integer. */
void terminal_append_id(struct buffer *out, const json_t *id);
