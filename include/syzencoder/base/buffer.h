/*
 * A growing run of bytes. A zeroed struct is an empty buffer. Running out of memory is remembered,
 * so a writer appends freely and asks buffer_check() once at the end.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

struct buffer {
    char *data; /* NULL until the first append; from then on a NUL follows the bytes */
    size_t size;
    size_t capacity;
    bool failed;
};

void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_puts(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

/* Adds `size` bytes for the caller to fill. Returns them, or NULL if the buffer has failed. */
char *buffer_extend(struct buffer *buffer, size_t size);

/* Forgets all but the first `size` bytes. */
void buffer_truncate(struct buffer *buffer, size_t size);

bool buffer_check(const struct buffer *buffer, struct error *err);

/* Frees the bytes and leaves an empty buffer. */
void buffer_release(struct buffer *buffer);
