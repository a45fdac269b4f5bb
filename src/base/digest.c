#include "syzencoder/base/digest.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"

#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <string.h>
#include <sys/stat.h>

struct digest digest_of_parts(const struct iovec *parts, size_t count)
{
    struct sha256_ctx hash;
    struct digest digest;

    sha256_init(&hash);
    for (size_t i = 0; i < count; i++)
        sha256_update(&hash, parts[i].iov_len, parts[i].iov_base);
    sha256_digest(&hash, DIGEST_SIZE, digest.bytes);
    return digest;
}

struct digest digest_of(const void *bytes, size_t size)
{
    return digest_of_parts(&(struct iovec){(void *)bytes, size}, 1);
}

uint64_t digest_short(const void *bytes, size_t size)
{
    struct digest digest = digest_of(bytes, size);
    uint64_t value = 0;

    for (size_t i = 0; i < sizeof value; i++)
        value = value << 8 | digest.bytes[i];
    return value;
}

bool digest_copy_hex(char out[DIGEST_HEX_SIZE], const char *text)
{
    if (!text || strspn(text, "0123456789abcdef") != DIGEST_HEX_SIZE - 1 ||
        text[DIGEST_HEX_SIZE - 1])
        return false;
    memcpy(out, text, DIGEST_HEX_SIZE);
    return true;
}

bool digest_of_file(struct digest *out, int fd, const char *path, struct error *err)
{
    return digest_of_file_from(out, fd, path, 0, err);
}

bool digest_of_file_from(struct digest *out, int fd, const char *path, size_t start,
                         struct error *err)
{
    uint8_t chunk[64 * KIB];
    struct sha256_ctx hash;
    struct stat status;

    if (fstat(fd, &status) != 0)
        return error_from_errno(err, "cannot read %s", path);
    sha256_init(&hash);
    for (size_t done = start; done < (size_t)status.st_size; done += sizeof chunk) {
        size_t size = min_size(sizeof chunk, (size_t)status.st_size - done);

        if (!file_read_at(fd, path, chunk, size, done, err))
            return false;
        sha256_update(&hash, size, chunk);
    }
    sha256_digest(&hash, DIGEST_SIZE, out->bytes);
    return true;
}

void digest_to_hex(char out[DIGEST_HEX_SIZE], const struct digest *digest)
{
    base16_encode_update(out, DIGEST_SIZE, digest->bytes);
    out[DIGEST_HEX_SIZE - 1] = '\0';
}
