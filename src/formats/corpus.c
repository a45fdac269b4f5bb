/*
 * syzkaller's corpus.db is a journal in which the last record of a key wins. One pass finds those
 * records, and a second reads them in the order of the file. What a running manager appends in
 * between is left for another time, and when it compacts the file it replaces it with a new one.
 */
#include "corpus_format.h"
#include "source.h"
#include "unpacker.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/hash.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_KEY_SIZE (64 * KIB)

/* DEFLATE adds a little to data that it cannot shrink. */
#define MAX_PACKED_SIZE (SOURCE_MAX_SIZE + 64 * KIB)

struct corpus_record {
    bool is_dead;    /* it deletes its key, or a later record has that key */
    uint64_t offset; /* of the key */
    uint32_t key_size;
    uint32_t packed_size;
};

struct corpus {
    int fd; /* the source's own file or, if that cannot seek, a copy */
    bool is_copy;
    uint64_t offset; /* where in that file the stream is */
    struct corpus_record *records;
    size_t count, capacity, next;
    struct hash_index keys; /* their hashes alone, so that an index of millions stays small */
    size_t *latest;         /* each key's record */
    size_t latest_capacity;
};

enum scan { SCAN_MORE, SCAN_END, SCAN_FAILED };

static uint32_t load32(const char *bytes)
{
    uint32_t value;

    memcpy(&value, bytes, sizeof value);
    return le32toh(value);
}

static uint64_t load64(const char *bytes)
{
    return load32(bytes) | (uint64_t)load32(bytes + 4) << 32;
}

bool corpus_is_start(const char *bytes, size_t size)
{
    return size >= 4 && load32(bytes) == CORPUS_FILE_MAGIC;
}

/* NULL if the file has fewer bytes. */
static const char *peek(struct source *source, size_t wanted)
{
    size_t size;
    const char *bytes = stream_peek(&source->stream, wanted, &size);

    return size >= wanted ? bytes : NULL;
}

/* Consumes bytes that were peeked. */
static bool take(struct source *source, size_t size, struct error *err)
{
    struct corpus *corpus = source->corpus;

    if (corpus->is_copy &&
        !file_write(corpus->fd, "a temporary file", peek(source, size), size, err))
        return false;
    stream_take(&source->stream, size);
    corpus->offset += size;
    return true;
}

static bool make_copy(struct corpus *corpus, struct error *err)
{
    const char *folder = environment_get("TMPDIR", "/tmp");
    char *path = memory_format(err, "%s/syzencoder-XXXXXX", folder);

    if (!path)
        return false;
    corpus->fd = mkostemp(path, O_CLOEXEC);
    corpus->is_copy = corpus->fd >= 0;
    if (corpus->is_copy)
        unlink(path);
    else
        error_from_errno(err, "cannot create a temporary file in %s", folder);
    free(path);
    return corpus->is_copy;
}

static bool choose_file(struct source *source, struct error *err)
{
    source->corpus->fd = unpacker_plain_file(source->stream.unpacker);
    return source->corpus->fd >= 0 || make_copy(source->corpus, err);
}

static bool scan_header(struct source *source, struct error *err)
{
    const char *bytes = peek(source, 8);
    uint32_t version = bytes ? load32(bytes + 4) : 1;
    size_t size = version == 1 ? 8 : 16;

    if (version != 1 && version != 2)
        return error_set(err, ERROR_INVALID, "this corpus.db has version %" PRIu32 ", not 1 or 2",
                         version);
    if (!peek(source, size))
        return error_set(err, ERROR_INVALID, "this corpus.db ends within its header");
    source->user_version = version == 1 ? 0 : load64(peek(source, size) + 8);
    return take(source, size, err);
}

static enum scan end_scan(struct source *source, struct error *err)
{
    if (!stream_check(&source->stream, err))
        return SCAN_FAILED;
    if (peek(source, 1))
        log_warning("%s: the last record is incomplete, and is left out", source->path);
    return SCAN_END;
}

static enum scan damaged(const struct corpus *corpus, struct error *err)
{
    error_set(err, ERROR_INVALID,
              "the record at byte %" PRIu64 " is damaged; none after it is read", corpus->offset);
    return SCAN_FAILED;
}

static bool add_record(struct corpus *corpus, struct corpus_record record, const char *key,
                       struct error *err)
{
    struct corpus_record *records =
        memory_grow(corpus->records, &corpus->capacity, corpus->count + 1, sizeof *records, err);
    uint32_t number;

    if (!records)
        return false;
    corpus->records = records;

    size_t *latest = memory_grow(corpus->latest, &corpus->latest_capacity, corpus->keys.count + 1,
                                 sizeof *latest, err);
    if (!latest)
        return false;
    corpus->latest = latest;
    if (!hash_index_reserve(&corpus->keys, 1, err))
        return false;
    if (!hash_index_add(&corpus->keys, hash_bytes(key, record.key_size), &number))
        records[latest[number]].is_dead = true;
    latest[number] = corpus->count;
    records[corpus->count++] = record;
    return true;
}

static enum scan scan_record(struct source *source, struct error *err)
{
    struct corpus *corpus = source->corpus;
    struct corpus_record record = {.offset = corpus->offset + 8};
    const char *bytes = peek(source, 8);

    if (!bytes)
        return end_scan(source, err);
    record.key_size = load32(bytes + 4);
    if (load32(bytes) != CORPUS_RECORD_MAGIC || record.key_size > MAX_KEY_SIZE)
        return damaged(corpus, err);

    size_t size = 8 + record.key_size + 8;
    bytes = peek(source, size);
    record.is_dead = bytes && load64(bytes + size - 8) == CORPUS_DELETED;
    if (!record.is_dead) {
        bytes = peek(source, size + 4);
        record.packed_size = bytes ? load32(bytes + size) : 0;
        if (record.packed_size > MAX_PACKED_SIZE)
            return damaged(corpus, err);
        size += 4 + record.packed_size;
        bytes = peek(source, size);
    }
    if (!bytes)
        return end_scan(source, err);
    return take(source, size, err) && add_record(corpus, record, bytes + 8, err) ? SCAN_MORE
                                                                                 : SCAN_FAILED;
}

/* After a failure, the records that came before it can still be read. */
static bool build_index(struct source *source, struct error *err)
{
    enum scan scan = SCAN_MORE;

    source->corpus = memory_new(1, sizeof *source->corpus, err);
    if (!source->corpus || !choose_file(source, err) || !scan_header(source, err)) {
        source->read = NULL;
        return false;
    }
    while (scan == SCAN_MORE)
        scan = scan_record(source, err);
    return scan == SCAN_END;
}

static bool unpack(struct buffer *out, char *packed, uint32_t size, struct error *err)
{
    z_stream inflater = {.next_in = (Bytef *)packed, .avail_in = size};
    int status = inflateInit2(&inflater, -MAX_WBITS);

    while (status == Z_OK && out->size <= SOURCE_MAX_SIZE && !out->failed) {
        Bytef chunk[16 * KIB];

        inflater.next_out = chunk;
        inflater.avail_out = sizeof chunk;
        status = inflate(&inflater, Z_NO_FLUSH);
        buffer_append(out, chunk, sizeof chunk - inflater.avail_out);
    }
    inflateEnd(&inflater);
    if (status == Z_MEM_ERROR || out->failed)
        return error_no_memory(err);
    if (out->size > SOURCE_MAX_SIZE)
        return error_set(err, ERROR_TOO_LARGE, "the program is larger than %zu MiB",
                         SOURCE_MAX_SIZE / MIB);
    return status == Z_STREAM_END ||
           error_set(err, ERROR_INVALID, "the compressed program is damaged");
}

static bool read_record(struct source *source, const struct corpus_record *record,
                        struct error *err)
{
    size_t value = record->key_size + 8 + 4, size = value + record->packed_size;
    char *bytes = memory_new(size, 1, err);
    bool ok =
        bytes && file_read_at(source->corpus->fd, "the file", bytes, size, record->offset, err);

    if (ok) {
        buffer_printf(&source->id, "%.*s", (int)record->key_size, bytes);
        buffer_printf(&source->place, "%s:%.*s", source->path, (int)record->key_size, bytes);
        ok = record->packed_size == 0 ||
             unpack(&source->text, bytes + value, record->packed_size, err);
    }
    free(bytes);
    return ok;
}

enum reader_status corpus_read(struct source *source, struct error *err)
{
    if (!source->corpus && !build_index(source, err))
        return READER_FAULT;

    struct corpus *corpus = source->corpus;
    while (corpus->next < corpus->count && corpus->records[corpus->next].is_dead)
        corpus->next++;
    if (corpus->next == corpus->count)
        return READER_END;
    return read_record(source, &corpus->records[corpus->next++], err) ? READER_PROGRAM
                                                                      : READER_FAULT;
}

void corpus_free(struct corpus *corpus)
{
    if (!corpus)
        return;
    if (corpus->is_copy)
        close(corpus->fd);
    free(corpus->records);
    free(corpus->latest);
    hash_index_release(&corpus->keys);
    free(corpus);
}
