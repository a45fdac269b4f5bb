/*
 * syzkaller's corpus.db is a journal in which the last record of a key wins. One pass finds those
 * records, and a second reads them in the order of the file. What a running manager appends in
 * between is left for another time, and when it compacts the file it replaces it with a new one.
 */
#include "syzencoder/formats/corpus.h"

#include "source.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <nettle/base16.h>
#include <nettle/sha1.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#define MAX_KEY_SIZE (64 * KIB)

/* DEFLATE adds a little to data that it cannot shrink. */
#define MAX_PACKED_SIZE (STREAM_MAX_SIZE + 64 * KIB)

struct corpus_record {
    uint64_t offset; /* of the key; CORPUS_DELETED if the record deletes it */
    uint32_t key_size;
    uint32_t packed_size;
};

struct corpus {
    int fd; /* the source's own file or, if that cannot seek, a copy */
    bool is_copy;
    uint64_t offset;        /* where in that file the stream is */
    struct hash_index keys; /* their hashes alone, so that an index of millions stays small */
    struct corpus_record *records; /* [keys.count]: each one's last */
    size_t capacity, next;
};

bool corpus_is_start(const char *bytes, size_t size)
{
    return size >= 4 && memcmp(bytes, &(uint32_t){htole32(CORPUS_FILE_MAGIC)}, 4) == 0;
}

void corpus_make_key(char key[CORPUS_KEY_SIZE + 1], const struct buffer *text)
{
    struct sha1_ctx hash;
    uint8_t digest[SHA1_DIGEST_SIZE];

    sha1_init(&hash);
    sha1_update(&hash, text->size, (const uint8_t *)text->data);
    sha1_digest(&hash, sizeof digest, digest);
    base16_encode_update(key, sizeof digest, digest);
    key[CORPUS_KEY_SIZE] = '\0';
}

/* NULL if the file has fewer bytes. */
static const char *peek(struct source *source, size_t wanted)
{
    size_t size;
    const char *bytes = stream_peek(&source->stream, wanted, &size);

    return size >= wanted ? bytes : NULL;
}

/* 0 if the file ends before the number does. */
static uint64_t peek_number(struct source *source, size_t offset, size_t size)
{
    const char *bytes = peek(source, offset + size);
    uint64_t number = 0;

    if (bytes)
        memcpy(&number, bytes + offset, size);
    return le64toh(number);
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
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/syzencoder-XXXXXX", folder);
    corpus->fd = mkostemp(path, O_CLOEXEC);
    corpus->is_copy = corpus->fd >= 0;
    return (corpus->is_copy && unlink(path) == 0) ||
           error_from_errno(err, "cannot create a temporary file in %s", folder);
}

static bool scan_header(struct source *source, struct error *err)
{
    uint64_t version = peek_number(source, 4, 4);
    size_t size = version == 2 ? 16 : 8;

    if (!peek(source, size))
        return error_set(err, ERROR_INVALID, "this corpus.db ends within its header");
    if (version != 1 && version != 2)
        return error_set(err, ERROR_INVALID, "this corpus.db has version %" PRIu64 ", not 1 or 2",
                         version);
    source->user_version = peek_number(source, 8, size - 8);
    return take(source, size, err);
}

static bool refuse_record(const struct corpus *corpus, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "the record at byte %" PRIu64 " is damaged; none after it is read",
                     corpus->offset);
}

static bool add_record(struct corpus *corpus, struct corpus_record record, const char *key,
                       struct error *err)
{
    struct corpus_record *records = memory_grow(corpus->records, &corpus->capacity,
                                                corpus->keys.count + 1, sizeof *records, err);
    uint32_t number;

    if (!records)
        return false;
    corpus->records = records;
    if (!hash_index_reserve(&corpus->keys, 1, err))
        return false;
    hash_index_add(&corpus->keys, hash_bytes(key, record.key_size), &number);
    records[number] = record;
    return true;
}

static bool scan_records(struct source *source, struct error *err)
{
    struct corpus *corpus = source->corpus;

    while (peek(source, 8)) {
        struct corpus_record record = {corpus->offset + 8,
                                       .key_size = (uint32_t)peek_number(source, 4, 4)};
        size_t size = 8 + (size_t)record.key_size + 8;

        if (peek_number(source, 0, 4) != CORPUS_RECORD_MAGIC || record.key_size > MAX_KEY_SIZE)
            return refuse_record(corpus, err);
        if (peek_number(source, size - 8, 8) == CORPUS_DELETED) {
            record.offset = CORPUS_DELETED;
        } else {
            record.packed_size = (uint32_t)peek_number(source, size, 4);
            size += 4 + (size_t)record.packed_size;
        }
        if (record.packed_size > MAX_PACKED_SIZE)
            return refuse_record(corpus, err);

        const char *bytes = peek(source, size);
        if (!bytes)
            break;
        if (!take(source, size, err) || !add_record(corpus, record, bytes + 8, err))
            return false;
    }
    if (!stream_check(&source->stream, err))
        return false;
    /* Some proxies end a reply only by closing the connection, which hides that it broke. */
    if (peek(source, 1) && source->manager)
        return error_set(err, ERROR_UNAVAILABLE, "/corpus.db was cut off within a record");
    if (peek(source, 1))
        log_warning("%s: the last record is incomplete, and is left out", source->path);
    return true;
}

static int by_offset(const void *left, const void *right)
{
    const struct corpus_record *a = left, *b = right;

    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* After a failure, the records that came before it can still be read. */
bool corpus_index(struct source *source, size_t *programs, struct error *err)
{
    struct corpus *corpus = source->corpus = memory_new(1, sizeof *corpus, err);

    if (!corpus) {
        source->read = NULL;
        return false;
    }
    corpus->fd = unpacker_plain_file(source->stream.unpacker);

    bool ok = (corpus->fd >= 0 || make_copy(corpus, err)) && scan_header(source, err) &&
              scan_records(source, err);
    *programs = 0;
    if (!corpus->records)
        return ok;
    qsort(corpus->records, corpus->keys.count, sizeof *corpus->records, by_offset);
    *programs = corpus->keys.count;
    while (*programs > 0 && corpus->records[*programs - 1].offset == CORPUS_DELETED)
        --*programs;
    return ok;
}

static bool unpack(struct buffer *out, char *packed, uint32_t size, struct error *err)
{
    z_stream inflater = {.next_in = (Bytef *)packed, .avail_in = size};
    int status = inflateInit2(&inflater, -MAX_WBITS);

    while (status == Z_OK && out->size <= STREAM_MAX_SIZE && !out->failed) {
        Bytef chunk[16 * KIB];

        inflater.next_out = chunk;
        inflater.avail_out = sizeof chunk;
        status = inflate(&inflater, Z_NO_FLUSH);
        buffer_append(out, chunk, sizeof chunk - inflater.avail_out);
    }
    inflateEnd(&inflater);
    if (status == Z_MEM_ERROR || out->failed)
        return error_no_memory(err);
    if (out->size > STREAM_MAX_SIZE)
        return stream_refuse_size("the program", err);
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
        source_set_key(source, bytes, record->key_size);
        ok = record->packed_size == 0 ||
             unpack(&source->text, bytes + value, record->packed_size, err);
    }
    free(bytes);
    return ok;
}

enum reader_status corpus_read(struct source *source, struct error *err)
{
    if (!source->corpus && !corpus_index(source, &(size_t){0}, err))
        return READER_FAULT;

    struct corpus *corpus = source->corpus;
    if (corpus->next == corpus->keys.count ||
        corpus->records[corpus->next].offset == CORPUS_DELETED)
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
    hash_index_release(&corpus->keys);
    free(corpus);
}
