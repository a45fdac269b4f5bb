#include "blob.h"

#include "stop.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"

#include <fcntl.h>
#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <unistd.h>

/* Hashes a small file as git does, with a header, and any other with SHA-256. */
static bool compute_checksum(char out[HUB_SHA256_DIGITS + 1], const struct hub_partial *blob,
                             bool as_git, const atomic_bool *stop, struct error *err)
{
    const struct nettle_hash *hash = as_git ? &nettle_sha1 : &nettle_sha256;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
    uint8_t chunk[64 * KIB];

    hash->init(&state);
    if (as_git)
        hash->update(&state, (size_t)sprintf((char *)chunk, "blob %" PRId64, blob->size) + 1,
                     chunk);
    for (size_t done = 0; done < (size_t)blob->size; done += sizeof chunk) {
        size_t size = min_size(sizeof chunk, (size_t)blob->size - done);

        if (!hub_may_go_on(stop, err) ||
            !file_read_at(blob->fd, blob->path, chunk, size, done, err))
            return false;
        hash->update(&state, size, chunk);
    }
    hash->digest(&state, hash->digest_size, chunk);
    base16_encode_update(out, hash->digest_size, chunk);
    out[BASE16_ENCODE_LENGTH((size_t)hash->digest_size)] = '\0';
    return true;
}

/* The wrong bytes are ERROR_INVALID. */
static bool verify(const struct hub_partial *blob, struct hub_file *file, const atomic_bool *stop,
                   struct error *err)
{
    char found[sizeof file->checksum];

    if (file->size >= 0 && blob->size != file->size)
        return error_set(err, ERROR_INVALID, "got %" PRId64 " bytes instead of %" PRId64,
                         blob->size, file->size);
    if (!compute_checksum(found, blob, strlen(file->checksum) == HUB_SHA1_DIGITS, stop, err))
        return false;
    if (*file->checksum && strcmp(found, file->checksum) != 0)
        return error_set(err, ERROR_INVALID, "the checksum is %s instead of %s", found,
                         file->checksum);
    memcpy(file->checksum, found, strlen(found) + 1);
    return true;
}

static bool open_blob(struct hub_partial *blob, const char *path, int flags, struct error *err)
{
    *blob = (struct hub_partial){.fd = open(path, flags | O_CLOEXEC, 0666), .path = path};
    if (blob->fd < 0)
        return error_from_errno(err, "cannot open %s", path);
    blob->size = lseek(blob->fd, 0, SEEK_END);
    return true;
}

static bool have_sound_copy(const struct hub_cache *cache, struct hub_file *file,
                            const atomic_bool *stop)
{
    char path[PATH_MAX];
    struct hub_partial blob;
    struct error ignored;

    hub_cache_blob_path(path, cache, file->checksum, "");
    if (!*file->checksum || !open_blob(&blob, path, O_RDONLY, &ignored))
        return false;

    bool sound = verify(&blob, file, stop, &ignored);
    close(blob.fd);
    return sound;
}

static bool fetch_and_verify(struct hub_client *client, struct hub_file *file,
                             struct hub_partial *partial, const atomic_bool *stop,
                             struct error *err)
{
    return hub_client_fetch(client, file, partial, err) && verify(partial, file, stop, err);
}

static bool complete(struct hub_client *client, struct hub_file *file, struct hub_partial *partial,
                     const atomic_bool *stop, struct error *err)
{
    if (fetch_and_verify(client, file, partial, stop, err))
        return true;
    if (err->kind != ERROR_INVALID)
        return false;
    /* The fault may lie in what a crash left behind. */
    log_warning("%s: %s; starting again", file->name, err->message);
    return hub_partial_empty(partial, err) && fetch_and_verify(client, file, partial, stop, err);
}

bool hub_blob_obtain(const struct hub_cache *cache, struct hub_client *client,
                     struct hub_file *file, const atomic_bool *stop, struct error *err)
{
    char partial_path[PATH_MAX];
    char path[PATH_MAX];
    struct hub_partial partial;

    if (have_sound_copy(cache, file, stop))
        return true;
    if (!*file->checksum)
        log_warning("%s: the hub gives no checksum, so only the length is checked", file->name);

    /* Hugging Face's own tools do not take our lock, so they must not share this name. */
    hub_cache_blob_path(partial_path, cache, *file->checksum ? file->checksum : file->name,
                        ".syzencoder.incomplete");
    if (!open_blob(&partial, partial_path, O_RDWR | O_CREAT | O_APPEND, err))
        return false;

    bool ok = complete(client, file, &partial, stop, err);
    hub_cache_blob_path(path, cache, file->checksum, "");
    ok = ok && file_commit(partial.fd, partial_path, path, err);
    if (!ok && err->kind == ERROR_INVALID)
        unlink(partial_path);
    close(partial.fd);
    return ok;
}
