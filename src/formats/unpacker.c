/* libarchive never checks gzip's CRC, and would pass damaged text. So zlib unpacks that first. */
#include "stream.h"

#include "syzencoder/base/memory.h"

#include <archive.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

enum { LULL_MS = 250, GZIP_FIRST_BYTE = 0x1f };

struct unpacker {
    struct feeder feeder;
    struct error *failure;
    struct archive *archive;
    off_t offset;
    bool file_ended;
    z_stream gzip;
    bool in_member; /* a gzip file may hold several */
    uint8_t read[16 * KIB], inflated[16 * KIB];
};

static size_t read_file(const struct feeder *feeder, void *out, size_t size, struct error *err)
{
    struct pollfd file = {feeder->fd, .events = POLLIN};
    int ready = feeder->lull ? poll(&file, 1, LULL_MS) : 1;

    if (ready == 0 && !feeder->lull->notify(feeder->lull->context, err))
        return 0;

    ssize_t got = ready < 0 ? -1 : read(feeder->fd, out, size);
    return got < 0 ? error_from_errno(err, "cannot read") : (size_t)got;
}

/* Takes whatever has come, and returns its size. */
static size_t read_some(struct unpacker *u)
{
    const struct feeder *feeder = &u->feeder;
    size_t got = feeder->pull ? feeder->pull(feeder->context, u->read, sizeof u->read, u->failure)
                              : read_file(feeder, u->read, sizeof u->read, u->failure);

    u->offset += (off_t)got;
    u->file_ended = got == 0;
    return got;
}

static void close_file(const struct feeder *feeder)
{
    if (!feeder->pull)
        close(feeder->fd);
}

static void refuse(struct unpacker *u, bool is_memory)
{
    /* A failure to read is the cause of whatever followed it. */
    if (u->failure->kind == ERROR_NONE && is_memory)
        error_no_memory(u->failure);
    else if (u->failure->kind == ERROR_NONE)
        error_set(u->failure, ERROR_INVALID, "the packed data is %s",
                  u->file_ended ? "cut short" : "damaged");
}

static size_t inflate_some(struct unpacker *u)
{
    z_stream *gzip = &u->gzip;

    gzip->next_out = u->inflated;
    gzip->avail_out = sizeof u->inflated;
    while (gzip->avail_out == sizeof u->inflated && u->failure->kind == ERROR_NONE) {
        /* Tapes and some servers pad a file with zeros. */
        for (; !u->in_member && gzip->avail_in > 0 && *gzip->next_in == 0; gzip->avail_in--)
            gzip->next_in++;
        u->in_member |= gzip->avail_in > 0;

        int status = inflate(gzip, Z_NO_FLUSH);
        if (status == Z_BUF_ERROR) {
            gzip->next_in = u->read;
            gzip->avail_in = (uInt)read_some(u);
            if (gzip->avail_in == 0 && !u->in_member)
                break;
        }
        if (status == Z_STREAM_END)
            u->in_member = inflateReset(gzip) != Z_OK;
        else if (status != Z_OK && (status != Z_BUF_ERROR || gzip->avail_in == 0))
            refuse(u, status == Z_MEM_ERROR);
    }
    return sizeof u->inflated - gzip->avail_out;
}

/* A failure passes for the end, so that libarchive hands on what it holds. */
static la_ssize_t supply(struct archive *archive, void *context, const void **bytes)
{
    struct unpacker *u = context;
    bool is_first = u->offset == 0;
    size_t size = u->gzip.state ? 0 : read_some(u);

    (void)archive;
    if (is_first && size > 0 && u->read[0] == GZIP_FIRST_BYTE) {
        u->gzip = (z_stream){.next_in = u->read, .avail_in = (uInt)size};
        if (inflateInit2(&u->gzip, 16 + MAX_WBITS) != Z_OK)
            return error_no_memory(u->failure);
    }
    *bytes = u->gzip.state ? u->inflated : u->read;
    return (la_ssize_t)(u->gzip.state ? inflate_some(u) : size);
}

struct unpacker *unpacker_new(struct feeder feeder, struct error *failure)
{
    struct unpacker *u = memory_new(1, sizeof *u, failure);
    struct archive_entry *entry;

    if (!u) {
        close_file(&feeder);
        return NULL;
    }
    u->feeder = feeder;
    u->failure = failure;

    struct archive *a = u->archive = archive_read_new();
    bool is_ready = a && archive_read_support_filter_xz(a) == ARCHIVE_OK &&
                    archive_read_support_filter_zstd(a) == ARCHIVE_OK &&
                    archive_read_support_format_raw(a) == ARCHIVE_OK &&
                    archive_read_support_format_empty(a) == ARCHIVE_OK;
    if (is_ready && archive_read_open(a, u, NULL, supply, NULL) == ARCHIVE_OK &&
        archive_read_next_header(a, &entry) >= ARCHIVE_OK)
        return u;
    refuse(u, !is_ready || archive_errno(a) == ENOMEM);
    unpacker_free(u);
    return NULL;
}

void unpacker_free(struct unpacker *u)
{
    if (!u)
        return;
    archive_read_free(u->archive);
    inflateEnd(&u->gzip);
    close_file(&u->feeder);
    free(u);
}

bool unpacker_read(struct unpacker *u, struct buffer *out)
{
    const void *bytes;
    size_t size;
    la_int64_t offset;
    int status = archive_format(u->archive) == ARCHIVE_FORMAT_EMPTY
                     ? ARCHIVE_EOF
                     : archive_read_data_block(u->archive, &bytes, &size, &offset);

    if (status == ARCHIVE_OK)
        buffer_append(out, bytes, size);
    else if (status != ARCHIVE_EOF)
        refuse(u, archive_errno(u->archive) == ENOMEM);
    return status == ARCHIVE_OK && buffer_check(out, u->failure);
}

int unpacker_plain_file(const struct unpacker *u)
{
    bool is_packed = u->gzip.state || archive_filter_count(u->archive) > 1;

    return !is_packed && lseek(u->feeder.fd, 0, SEEK_CUR) == u->offset ? u->feeder.fd : -1;
}
