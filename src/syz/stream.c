#include "stream.h"

#include "syzencoder/base/macros.h"

#include <string.h>
#include <unistd.h>

#define CHUNK_SIZE (16 * KIB)

bool stream_open(struct stream *stream, int fd, struct error *err)
{
    stream->file = gzdopen(fd, "rb");
    if (!stream->file) {
        close(fd);
        return error_no_memory(err);
    }
    buffer_puts(&stream->held, "");
    return buffer_check(&stream->held, err);
}

void stream_close(struct stream *stream)
{
    if (stream->file)
        gzclose(stream->file);
    buffer_release(&stream->held);
    *stream = (struct stream){0};
}

static void note_end(struct stream *stream)
{
    int code;

    gzerror(stream->file, &code);
    stream->ended = true;
    if (code == Z_ERRNO)
        error_from_errno(&stream->failure, "cannot read");
    else if (code == Z_MEM_ERROR || stream->held.failed)
        error_no_memory(&stream->failure);
    else if (code != Z_OK)
        error_set(&stream->failure, ERROR_INVALID, "the gzip data is %s",
                  code == Z_BUF_ERROR ? "cut short" : "damaged");
}

static void read_chunk(struct stream *stream)
{
    struct buffer *held = &stream->held;
    size_t kept = held->size - stream->taken;

    if (stream->taken > 0) {
        memmove(held->data, held->data + stream->taken, kept);
        buffer_truncate(held, kept);
        stream->taken = 0;
    }

    char *room = buffer_extend(held, CHUNK_SIZE);
    int got = room ? gzread(stream->file, room, CHUNK_SIZE) : 0;
    buffer_truncate(held, kept + (got > 0 ? (size_t)got : 0));
    if (got < (int)CHUNK_SIZE)
        note_end(stream);
}

const char *stream_peek(struct stream *stream, size_t wanted, size_t *size)
{
    while (stream->held.size - stream->taken < wanted && !stream->ended)
        read_chunk(stream);
    *size = stream->held.size - stream->taken;
    return stream->held.data + stream->taken;
}

void stream_take(struct stream *stream, size_t size)
{
    stream->taken = min_size(stream->taken + size, stream->held.size);
}

bool stream_check(const struct stream *stream, struct error *err)
{
    if (stream->failure.kind != ERROR_NONE)
        *err = stream->failure;
    return stream->failure.kind == ERROR_NONE;
}

enum stream_line stream_read_line(struct stream *stream, enum encoding encoding, size_t limit,
                                  struct buffer *line, struct error *err)
{
    size_t unit = encoding_unit_size(encoding), size, end = 0;
    bool too_long = false;
    const char *bytes;

    for (;;) {
        bytes = stream_peek(stream, end + unit, &size);
        end += encoding_find_line_end(encoding, bytes + end, size - end);
        if (end < size || stream->ended)
            break;
        end -= end % unit;
        if (end > limit) {
            too_long = true;
            stream_take(stream, end);
            end = 0;
        }
    }
    if (end == size && !stream_check(stream, err))
        return STREAM_FAILED;
    stream_take(stream, end + unit);
    if (too_long || end > limit)
        return STREAM_LINE_TOO_LONG;
    if (size == 0)
        return STREAM_END;
    return encoding_decode(line, encoding, bytes, end, err) ? STREAM_LINE : STREAM_FAILED;
}
