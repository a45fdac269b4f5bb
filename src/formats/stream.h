/* The bytes of a file or pipe, unpacked if they are gzip or xz, with room to look ahead. */
#pragma once

#include "syzencoder/syz/encoding.h"

#include "syzencoder/formats/reader.h"

#include <lzma.h>
#include <zlib.h>

/* A zeroed struct is closed. */
struct stream {
    gzFile file; /* passes on whatever is not gzip */
    lzma_stream xz;
    struct buffer packed; /* xz data from the file; never allocated for other data */
    bool file_ended;      /* and it has no more of that */
    struct buffer held;
    size_t taken; /* of the bytes that are held */
    bool ended;   /* no more bytes will come */
    int fd;
    const struct reader_lull *lull; /* NULL unless it is a pipe that is read as its bytes come */
    struct error failure; /* why it ended early; reported once the bytes before it are read */
};

enum stream_line { STREAM_LINE, STREAM_LINE_TOO_LONG, STREAM_END, STREAM_FAILED };

/* Takes `fd`, after a failure too. `lull` may be NULL. */
bool stream_open(struct stream *stream, int fd, const struct reader_lull *lull, struct error *err);
void stream_close(struct stream *stream);

/* Whether the bytes lie at the same offsets in `fd`, the stream's file, which can seek. */
bool stream_is_plain_file(const struct stream *stream, int fd);

/* The bytes that come next: at least `wanted` of them, unless the stream has ended. */
const char *stream_peek(struct stream *stream, size_t wanted, size_t *size);
void stream_take(struct stream *stream, size_t size);

/* Fails if the stream has ended too early. */
bool stream_check(const struct stream *stream, struct error *err);

/* Puts the next line in `line`, decoded and without its LF. One over `limit` bytes is skipped. */
enum stream_line stream_read_line(struct stream *stream, enum encoding encoding, size_t limit,
                                  struct buffer *line, struct error *err);
