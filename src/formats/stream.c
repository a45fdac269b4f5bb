#include "stream.h"

#include "syzencoder/syz/encoding.h"

static void drop_start(struct buffer *buffer, size_t *size)
{
    if (*size == 0)
        return;
    memmove(buffer->data, buffer->data + *size, buffer->size - *size);
    buffer_truncate(buffer, buffer->size - *size);
    *size = 0;
}

static void decode(struct stream *stream)
{
    struct buffer *encoded = &stream->encoded;

    stream->ended |= !encoding_decode(
        &stream->held, stream->encoding, encoded->data + stream->decoded,
        encoded->size - stream->decoded, stream->ended, &stream->decoded, &stream->failure);
}

static void read_more(struct stream *stream)
{
    if (stream->taken > 0)
        drop_start(&stream->encoded, &stream->decoded);
    drop_start(&stream->held, &stream->taken);
    stream->ended =
        !unpacker_read(stream->unpacker, stream->encoding ? &stream->encoded : &stream->held);
    if (stream->encoding)
        decode(stream);
}

bool stream_open(struct stream *stream, struct feeder feeder, struct error *err)
{
    size_t size;

    stream->unpacker = unpacker_new(feeder, &stream->failure);
    if (!stream->unpacker)
        return stream_check(stream, err);
    buffer_puts(&stream->held, "");
    if (!buffer_check(&stream->held, err))
        return false;
    stream_peek(stream, 4, &size);
    stream->encoding = encoding_of_mark(stream->held.data, size);
    if (stream->encoding) {
        stream->encoded = stream->held;
        stream->held = (struct buffer){0};
        decode(stream);
    }
    return buffer_check(&stream->held, err) && (stream->held.data || stream_check(stream, err));
}

void stream_close(struct stream *stream)
{
    unpacker_free(stream->unpacker);
    buffer_release(&stream->encoded);
    buffer_release(&stream->held);
    buffer_release(&stream->line);
    *stream = (struct stream){0};
}

const char *stream_peek(struct stream *stream, size_t wanted, size_t *size)
{
    while (stream->held.size - stream->taken < wanted && !stream->ended)
        read_more(stream);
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

const char *stream_peek_line(struct stream *stream, size_t start, size_t *end, size_t *size)
{
    const char *bytes, *feed;

    *end = start;
    do {
        bytes = stream_peek(stream, *end + 1, size);
        feed = memchr(bytes + *end, '\n', *size - *end);
        *end = feed ? (size_t)(feed - bytes) : *size;
    } while (!feed && !stream->ended && *end <= STREAM_MAX_SIZE);
    return bytes;
}

enum stream_line stream_read_part(struct stream *stream, struct error *err)
{
    size_t size, end;
    const char *bytes = stream_peek_line(stream, 0, &end, &size);
    bool is_part = end > STREAM_MAX_SIZE;

    stream->line_number += !stream->is_within_line;
    stream->is_within_line = is_part;
    if (size == 0 && stream->failure.kind == ERROR_NONE)
        return STREAM_END;
    buffer_truncate(&stream->line, 0);
    buffer_append(&stream->line, bytes, min_size(end, STREAM_MAX_SIZE));
    stream_take(stream, is_part ? STREAM_MAX_SIZE : end + 1);
    if (buffer_check(&stream->line, err) && (end < size || is_part || stream_check(stream, err)))
        return is_part ? STREAM_PART_OF_LINE : STREAM_LINE;
    stream_take(stream, size);
    stream->ended = true;
    stream->failure.kind = ERROR_NONE;
    return STREAM_FAILED;
}

enum stream_line stream_read_line(struct stream *stream, struct error *err)
{
    enum stream_line first = stream_read_part(stream, err), last = first;

    if (first == STREAM_PART_OF_LINE)
        stream_refuse_size("a line", err);
    while (last == STREAM_PART_OF_LINE)
        last = stream_read_part(stream, err);
    return last == STREAM_FAILED ? last : first;
}

bool stream_refuse_size(const char *what, struct error *err)
{
    return error_set(err, ERROR_TOO_LARGE, "%s is larger than %zu MiB", what,
                     STREAM_MAX_SIZE / MIB);
}
