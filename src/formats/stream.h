/*
 * The text of a file or pipe, with room to look ahead. It is unpacked if it is gzip, xz or zstd,
 * and UTF-16 becomes UTF-8.
 */
#pragma once

#include "syzencoder/formats/reader.h"

/* A zeroed struct is closed. */
struct stream {
    struct unpacker *unpacker;
    const char *encoding;  /* NULL unless it is UTF-16 */
    struct buffer encoded; /* in UTF-16: all so far, until the first bytes are taken */
    size_t decoded;        /* of those */
    struct buffer held;
    size_t taken;         /* of the bytes that are held */
    bool ended;           /* no more bytes will come */
    struct error failure; /* why it ended early; reported once the bytes before it are read */
};

enum stream_line { STREAM_LINE, STREAM_PART_OF_LINE, STREAM_END, STREAM_FAILED };

/* Takes `fd`, after a failure too. `lull` may be NULL. */
bool stream_open(struct stream *stream, int fd, const struct reader_lull *lull, struct error *err);
void stream_close(struct stream *stream);

/* The bytes that come next: at least `wanted` of them, unless the stream has ended. */
const char *stream_peek(struct stream *stream, size_t wanted, size_t *size);

/* The same, up to the first LF from `start` on, or past `limit`. `*end` is there, or is `*size`. */
const char *stream_peek_line(struct stream *stream, size_t start, size_t limit, size_t *end,
                             size_t *size);

void stream_take(struct stream *stream, size_t size);

/* Fails if the stream has ended too early. */
bool stream_check(const struct stream *stream, struct error *err);

/* Puts the next line in `line`, without its LF. One over `limit` bytes comes in parts. */
enum stream_line stream_read_line(struct stream *stream, size_t limit, struct buffer *line,
                                  struct error *err);
