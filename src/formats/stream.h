/*
 * The text of a file or pipe, with room to look ahead. It is unpacked if it is gzip, xz or zstd,
 * and UTF-16 becomes UTF-8.
 */
#pragma once

#include "syzencoder/base/macros.h"
#include "syzencoder/formats/reader.h"

/* syzkaller's own bound on a program, and ours on a line that is not JSON. */
#define STREAM_MAX_SIZE (16 * MIB)

/* Where bytes come from: a file or pipe, or else a function. */
struct feeder {
    int fd;                         /* -1 with `pull` */
    const struct reader_lull *lull; /* may be NULL */
    /* Waits for some bytes, and returns their number. 0 is the end, or a failure. */
    size_t (*pull)(void *context, void *out, size_t size, struct error *err);
    void *context;
};

/* The bytes as they come, unpacked. Every failure goes to `failure`. */
struct unpacker *unpacker_new(struct feeder feeder, struct error *failure);
void unpacker_free(struct unpacker *unpacker);

/* Appends some bytes. Returns false once there are no more, for whatever reason. */
bool unpacker_read(struct unpacker *unpacker, struct buffer *out);

/* The file, if the bytes lie at the same offsets there and it can seek; else -1. */
int unpacker_plain_file(const struct unpacker *unpacker);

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
    struct buffer line;   /* the last one that was read, without its LF */
    size_t line_number;
    bool is_within_line; /* as that was only a part */
};

enum stream_line { STREAM_LINE, STREAM_PART_OF_LINE, STREAM_END, STREAM_FAILED };

/* Takes the feeder's file, after a failure too. */
bool stream_open(struct stream *stream, struct feeder feeder, struct error *err);
void stream_close(struct stream *stream);

/* The bytes that come next: at least `wanted` of them, unless the stream has ended. */
const char *stream_peek(struct stream *stream, size_t wanted, size_t *size);

/* The same, up to the first LF from `start` on, or past the bound. `*end` is there, or `*size`. */
const char *stream_peek_line(struct stream *stream, size_t start, size_t *end, size_t *size);

void stream_take(struct stream *stream, size_t size);

/* Fails if the stream has ended too early. */
bool stream_check(const struct stream *stream, struct error *err);

/* A line over the bound comes in parts. After a failure comes the end. */
enum stream_line stream_read_part(struct stream *stream, struct error *err);

/* Skips a line over the bound: that is STREAM_PART_OF_LINE, with an error. */
enum stream_line stream_read_line(struct stream *stream, struct error *err);

/* Sets the error that `what` is over the bound. */
bool stream_refuse_size(const char *what, struct error *err);
