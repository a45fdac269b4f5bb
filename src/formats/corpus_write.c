#include "syzencoder/formats/corpus.h"

#include "corpus_format.h"
#include "source.h"

#include "syzencoder/base/file.h"
#include "syzencoder/syz/program.h"

#include <nettle/base16.h>
#include <nettle/sha1.h>
#include <string.h>

/* A manager minimises or smashes again the programs of a lower user version. */
enum { FORMAT_VERSION = 2, USER_VERSION = 5 };

bool corpus_text_of(struct buffer *text, const char *source, size_t size, struct error *err)
{
    struct program program = {0};
    bool ok = program_parse(&program, source, size, false, err);

    for (size_t i = 0; ok && i < program.line_count; i++) {
        const struct program_line *line = &program.lines[i];

        if (program_line_is_call(line))
            buffer_append(text, program.text.data + line->text.start, span_length(line->text));
    }
    program_release(&program);
    return ok && buffer_check(text, err);
}

void corpus_key_of(char key[CORPUS_KEY_SIZE], const char *text, size_t size)
{
    struct sha1_ctx hash;
    uint8_t digest[SHA1_DIGEST_SIZE];

    sha1_init(&hash);
    sha1_update(&hash, size, (const uint8_t *)text);
    sha1_digest(&hash, sizeof digest, digest);
    base16_encode_update(key, sizeof digest, digest);
    key[CORPUS_KEY_SIZE - 1] = '\0';
}

static void put_number(struct buffer *file, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        buffer_append(file, &(uint8_t){(uint8_t)(value >> 8 * i)}, 1);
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

bool corpus_add(struct buffer *file, const char *text, size_t size, struct error *err)
{
    char key[CORPUS_KEY_SIZE];
    struct buffer packed = {0};

    if (size > SOURCE_MAX_SIZE)
        return error_set(err, ERROR_TOO_LARGE, "a manager takes no program of over %zu MiB",
                         SOURCE_MAX_SIZE / MIB);
    if (file->size == 0) {
        put_number(file, CORPUS_FILE_MAGIC, 4);
        put_number(file, FORMAT_VERSION, 4);
        put_number(file, USER_VERSION, 8);
    }

    bool ok = pack(&packed, text, size, err);
    if (ok) {
        corpus_key_of(key, text, size);
        put_number(file, CORPUS_RECORD_MAGIC, 4);
        put_number(file, strlen(key), 4);
        buffer_puts(file, key);
        put_number(file, 0, 8); /* the sequence number */
        put_number(file, packed.size, 4);
        buffer_append(file, packed.data, packed.size);
    }
    buffer_release(&packed);
    return ok && buffer_check(file, err);
}

bool corpus_save(const struct buffer *file, const char *path, struct error *err)
{
    return file_replace(path, file->data, file->size, err);
}

bool corpus_is_path(const char *path)
{
    const char *suffix = path ? strrchr(path, '.') : NULL;

    return suffix && strcmp(suffix, ".db") == 0;
}
