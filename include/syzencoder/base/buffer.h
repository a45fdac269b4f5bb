/*
 * A growing run of bytes. A zeroed struct is an empty buffer. Running out of memory is remembered,
 * so a writer appends freely and asks buffer_check() once at the end.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>
#include <string.h>

struct buffer {
    char *data; /* NULL until the first append; from then on a NUL follows the bytes */
    size_t size;
    size_t capacity;
    bool failed;
};

/* Makes room for `size` more bytes at once. Returns false if the buffer has failed. */
bool buffer_reserve(struct buffer *buffer, size_t size);

/* Adds `size` bytes for the caller to fill. Returns them, or NULL if the buffer has failed. */
static inline char *buffer_extend(struct buffer *buffer, size_t size)
{
    bool fits = !buffer->failed && buffer->data && buffer->size < buffer->capacity &&
                size < buffer->capacity - buffer->size;

    if (!fits && !buffer_reserve(buffer, size))
        return NULL;

    char *room = buffer->data + buffer->size;
    buffer->size += size;
    room[size] = '\0';
    return room;
}

static inline void buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    char *room = buffer_extend(buffer, size);

    if (room && size > 0)
        memcpy(room, bytes, size);
}

static inline void buffer_puts(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

/* Forgets all but the first `size` bytes. */
void buffer_truncate(struct buffer *buffer, size_t size);

bool buffer_check(const struct buffer *buffer, struct error *err);

/* Frees the bytes and leaves an empty buffer. */
void buffer_release(struct buffer *buffer);
