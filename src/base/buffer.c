#include "syzencoder/base/buffer.h"

#include "syzencoder/base/memory.h"

#include <assert.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool buffer_reserve(struct buffer *buffer, size_t size)
{
    struct error ignored;
    char *data = NULL;

    if (!buffer->failed && size < SIZE_MAX - buffer->size)
        data = memory_grow(buffer->data, &buffer->capacity, buffer->size + size + 1, 1, &ignored);
    buffer->failed = !data;
    if (data) {
        buffer->data = data;
        data[buffer->size] = '\0';
    }
    return data != NULL;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    char small[128];
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(small, sizeof small, format, arguments);
    va_end(arguments);

    char *room = buffer_extend(buffer, length < 0 ? SIZE_MAX : (size_t)length);
    if (!room)
        return;
    if ((size_t)length < sizeof small) {
        memcpy(room, small, (size_t)length);
        return;
    }
    va_start(arguments, format);
    vsnprintf(room, (size_t)length + 1, format, arguments);
    va_end(arguments);
}

void buffer_truncate(struct buffer *buffer, size_t size)
{
    assert(size <= buffer->size);
    buffer->size = size;
    if (buffer->data)
        buffer->data[size] = '\0';
}

bool buffer_check(const struct buffer *buffer, struct error *err)
{
    return !buffer->failed || error_no_memory(err);
}

void buffer_release(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}
