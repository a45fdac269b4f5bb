#include "stream.h"

#include "syzencoder/base/macros.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define CHUNK_SIZE (16 * KIB)
#define GZIP_MAGIC "\037\213"
#define XZ_MAGIC   "\3757zXZ" /* with its NUL */

/* xz -9 needs 65 MiB. */
#define XZ_MAX_MEMORY (256 * MIB)

enum { LULL_MS = 250 };

/* Appends a chunk of the file. Returns false once there is no more, for whatever reason. */
static bool read_file(struct stream *stream, struct buffer *out)
{
    size_t kept = out->size;
    char *room = buffer_extend(out, CHUNK_SIZE);
    int got = room ? gzread(stream->file, room, CHUNK_SIZE) : 0, code;

    buffer_truncate(out, kept + (got > 0 ? (size_t)got : 0));
    if (got == (int)CHUNK_SIZE)
        return true;
    gzerror(stream->file, &code);
    if (code == Z_ERRNO)
        return error_from_errno(&stream->failure, "cannot read");
    if (code == Z_MEM_ERROR || out->failed)
        return error_no_memory(&stream->failure);
    if (code != Z_OK)
        error_set(&stream->failure, ERROR_INVALID, "the gzip data is %s",
                  code == Z_BUF_ERROR ? "cut short" : "damaged");
    return false;
}

/* As read_file(), but with whatever has come: gzread() would wait for a whole chunk. */
static bool read_pipe(struct stream *stream, struct buffer *out)
{
    const struct reader_lull *lull = stream->lull;
    int ready = poll(&(struct pollfd){stream->fd, .events = POLLIN}, 1, LULL_MS);

    if (ready == 0 && !lull->notify(lull->context, &stream->failure))
        return false;

    char chunk[CHUNK_SIZE];
    ssize_t got = ready < 0 ? -1 : read(stream->fd, chunk, sizeof chunk);
    if (got < 0)
        return error_from_errno(&stream->failure, "cannot read");
    buffer_append(out, chunk, (size_t)got);
    return buffer_check(out, &stream->failure) && got > 0;
}

/* Waits for a pipe's first byte, and copies it without taking it. */
static bool notice_pipe(struct stream *stream, const struct reader_lull *lull, struct error *err)
{
    int copy[2];
    char first;

    if (pipe2(copy, O_CLOEXEC) != 0)
        return error_from_errno(err, "cannot read");

    ssize_t got = tee(stream->fd, copy[1], 1, 0);
    bool ok = got >= 0 || errno != EINTR || error_from_errno(err, "cannot read");
    if (got == 1 && read(copy[0], &first, 1) == 1 && first != *GZIP_MAGIC && first != *XZ_MAGIC)
        stream->lull = lull;
    close(copy[0]);
    close(copy[1]);
    return ok;
}

static void offer_packed(struct stream *stream)
{
    stream->xz.next_in = (const uint8_t *)stream->packed.data;
    stream->xz.avail_in = stream->packed.size;
}

static bool check_xz(struct stream *stream, lzma_ret status)
{
    /* A failure to read is the cause of whatever followed it. */
    if (status == LZMA_OK || status == LZMA_STREAM_END || stream->failure.kind != ERROR_NONE)
        return status == LZMA_OK;
    if (status == LZMA_MEM_ERROR)
        return error_no_memory(&stream->failure);
    if (status == LZMA_MEMLIMIT_ERROR)
        return error_set(&stream->failure, ERROR_TOO_LARGE,
                         "the xz data needs over %zu MiB to unpack; pipe it through xzcat",
                         XZ_MAX_MEMORY / MIB);
    return error_set(&stream->failure, ERROR_INVALID, "the xz data is %s",
                     status == LZMA_BUF_ERROR ? "cut short" : "damaged");
}

/* As read_file(), through the xz decoder. */
static bool read_xz(struct stream *stream, struct buffer *out)
{
    lzma_stream *xz = &stream->xz;

    if (xz->avail_in == 0 && !stream->file_ended) {
        buffer_truncate(&stream->packed, 0);
        stream->file_ended = !read_file(stream, &stream->packed);
        offer_packed(stream);
    }
    xz->next_out = (uint8_t *)buffer_extend(out, CHUNK_SIZE);
    xz->avail_out = CHUNK_SIZE;
    if (!xz->next_out)
        return error_no_memory(&stream->failure);

    lzma_ret status = lzma_code(xz, stream->file_ended ? LZMA_FINISH : LZMA_RUN);
    buffer_truncate(out, out->size - xz->avail_out);
    return check_xz(stream, status);
}

/* The chunk that is held turned out to be xz data. */
static void start_xz(struct stream *stream)
{
    stream->packed = stream->held;
    stream->file_ended = stream->ended;
    stream->held = (struct buffer){0};
    buffer_puts(&stream->held, "");
    stream->ended =
        !check_xz(stream, lzma_stream_decoder(&stream->xz, XZ_MAX_MEMORY, LZMA_CONCATENATED));
    offer_packed(stream);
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
    if (stream->lull)
        stream->ended = !read_pipe(stream, held);
    else
        stream->ended = !(stream->packed.data ? read_xz(stream, held) : read_file(stream, held));
}

bool stream_open(struct stream *stream, int fd, const struct reader_lull *lull, struct error *err)
{
    struct buffer *held = &stream->held;

    stream->file = gzdopen(fd, "rb");
    if (!stream->file) {
        close(fd);
        return error_no_memory(err);
    }
    stream->fd = fd;
    if (lull && !notice_pipe(stream, lull, err))
        return false;
    read_chunk(stream);
    if (held->size >= sizeof XZ_MAGIC && memcmp(held->data, XZ_MAGIC, sizeof XZ_MAGIC) == 0)
        start_xz(stream);
    return buffer_check(held, err);
}

void stream_close(struct stream *stream)
{
    if (stream->file)
        gzclose(stream->file);
    lzma_end(&stream->xz);
    buffer_release(&stream->packed);
    buffer_release(&stream->held);
    *stream = (struct stream){0};
}

bool stream_is_plain_file(const struct stream *stream, int fd)
{
    return !stream->lull && !stream->packed.data && gzdirect(stream->file) &&
           lseek(fd, 0, SEEK_CUR) == gztell(stream->file);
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
