#include "syzencoder/formats/corpus.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"

#include <endian.h>
#include <string.h>
#include <zlib.h>

enum { FORMAT_VERSION = 2, USER_VERSION_OFFSET = 8 };

static void put_number(struct buffer *file, uint64_t value, size_t size)
{
    buffer_append(file, &(uint64_t){htole64(value)}, size);
}

static void put_key(struct buffer *file, const struct buffer *text)
{
    char key[CORPUS_KEY_SIZE + 1];

    corpus_make_key(key, text);
    put_number(file, CORPUS_KEY_SIZE, 4);
    buffer_append(file, key, CORPUS_KEY_SIZE);
}

static bool pack(struct buffer *out, const char *text, size_t size, struct error *err)
{
    z_stream deflater = {.next_in = (Bytef *)text, .avail_in = (uInt)size};

    if (deflateInit2(&deflater, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, MAX_MEM_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return error_no_memory(err);
    deflater.avail_out = (uInt)deflateBound(&deflater, size);
    deflater.next_out = (Bytef *)buffer_extend(out, deflater.avail_out);

    bool ok = deflater.next_out && deflate(&deflater, Z_FINISH) == Z_STREAM_END;
    if (ok)
        buffer_truncate(out, deflater.total_out);
    deflateEnd(&deflater);
    return ok || error_no_memory(err);
}

bool corpus_add(struct corpus_writer *writer, const struct buffer *seed, uint64_t user_version,
                struct error *err)
{
    struct buffer *file = &writer->file, packed = {0};
    uint32_t number;

    if (!hash_index_reserve(&writer->keys, 1, err))
        return false;
    if (!hash_index_add(&writer->keys, hash_bytes(seed->data, seed->size), &number))
        return true;
    if (number == 0) {
        put_number(file, CORPUS_FILE_MAGIC, 4);
        put_number(file, FORMAT_VERSION, 4);
        put_number(file, 0, 8); /* room for the user version */
    }
    if (number == 0 || user_version < writer->user_version)
        writer->user_version = user_version;

    bool ok = pack(&packed, seed->data, seed->size, err);
    put_number(file, CORPUS_RECORD_MAGIC, 4);
    put_key(file, seed);
    put_number(file, 0, 8); /* the sequence number */
    put_number(file, packed.size, 4);
    buffer_append(file, packed.data, packed.size);
    buffer_release(&packed);
    return ok && buffer_check(file, err);
}

bool corpus_save(struct corpus_writer *writer, const char *path, size_t unfit, struct error *err)
{
    if (unfit > 0)
        log_warning("left out %zu programs that a manager would delete: they have over 40 calls, "
                    "none, or \"<<IMAGE>>\" in place of a disk image",
                    unfit);
    if (writer->keys.count == 0)
        return error_set(err, ERROR_INVALID, "there is no program to write to %s", path);
    memcpy(writer->file.data + USER_VERSION_OFFSET, &(uint64_t){htole64(writer->user_version)}, 8);
    return file_replace(path, writer->file.data, writer->file.size, err);
}

void corpus_release(struct corpus_writer *writer)
{
    buffer_release(&writer->file);
    hash_index_release(&writer->keys);
}

bool corpus_is_path(const char *path)
{
    const char *suffix = path ? strrchr(path, '.') : NULL;

    return suffix && strcmp(suffix, ".db") == 0;
}
