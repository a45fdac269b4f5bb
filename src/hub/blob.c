#include "download.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/stop.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <unistd.h>

/* Hashes a small file as git does, with a header, and any other with SHA-256. */
static bool blob_checksum(char out[HUB_SHA256_DIGITS + 1], const struct hub_partial *blob,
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

        if (!stop_check(stop, err) || !file_read_at(blob->fd, blob->path, chunk, size, done, err))
            return false;
        hash->update(&state, size, chunk);
    }
    hash->digest(&state, hash->digest_size, chunk);
    base16_encode_update(out, hash->digest_size, chunk);
    out[BASE16_ENCODE_LENGTH((size_t)hash->digest_size)] = '\0';
    return true;
}

/* Wrong bytes are ERROR_INVALID. Sets the checksum if the hub gave none. */
static bool blob_verify(const struct hub_partial *blob, struct hub_file *file,
                        const atomic_bool *stop, struct error *err)
{
    char found[sizeof file->checksum];

    if (file->size >= 0 && blob->size != file->size)
        return error_set(err, ERROR_INVALID, "got %" PRId64 " bytes instead of %" PRId64,
                         blob->size, file->size);
    if (!blob_checksum(found, blob, strlen(file->checksum) == HUB_SHA1_DIGITS, stop, err))
        return false;
    if (*file->checksum && strcmp(found, file->checksum) != 0)
        return error_set(err, ERROR_INVALID, "the checksum is %s instead of %s", found,
                         file->checksum);
    memcpy(file->checksum, found, strlen(found) + 1);
    return true;
}

static bool blob_open(struct hub_partial *blob, const char *path, int flags, struct error *err)
{
    *blob = (struct hub_partial){.fd = open(path, flags | O_CLOEXEC, 0666), .path = path};
    if (blob->fd < 0)
        return error_from_errno(err, "cannot open %s", path);
    blob->size = lseek(blob->fd, 0, SEEK_END);
    return true;
}

static bool blob_is_cached(const struct snapshot *snapshot, struct hub_file *file,
                           const atomic_bool *stop)
{
    char path[PATH_MAX];
    struct hub_partial blob;
    struct error ignored;

    if (!*file->checksum ||
        !blob_open(&blob, snapshot_path(path, snapshot, "blobs", file->checksum), O_RDONLY,
                   &ignored))
        return false;

    bool valid = blob_verify(&blob, file, stop, &ignored);
    close(blob.fd);
    return valid;
}

static bool blob_fetch(struct hub_client *client, struct hub_file *file,
                       struct hub_partial *partial, struct error *err)
{
    for (bool last_try = false;; last_try = true) {
        if (hub_client_request(client, file, partial, err) &&
            blob_verify(partial, file, client->stop, err))
            return true;
        if (last_try || err->kind != ERROR_INVALID)
            return false;
        /* The bad bytes may be ones that a crash left behind. */
        log_warning("%s: %s; starting again", file->name, err->message);
        if (!hub_partial_empty(partial, err))
            return false;
    }
}

/* A blob gets its name, which is its checksum, only once it matches that. */
static bool blob_download(const struct snapshot *snapshot, struct hub_client *client,
                          struct hub_file *file, struct error *err)
{
    char partial_path[PATH_MAX], path[PATH_MAX];
    struct hub_partial partial;

    if (!*file->checksum)
        log_warning("%s: the hub gives no checksum, so only the length is checked", file->name);

    /* Hugging Face's own tools do not take our lock, so they must not share this name. */
    snprintf(partial_path, PATH_MAX, "%s/%s/blobs/%s.syzencoder.incomplete", snapshot->root,
             snapshot->folder, *file->checksum ? file->checksum : basename(file->name));
    if (!blob_open(&partial, partial_path, O_RDWR | O_CREAT | O_APPEND, err))
        return false;

    bool ok = blob_fetch(client, file, &partial, err) &&
              file_commit(partial.fd, partial_path,
                          snapshot_path(path, snapshot, "blobs", file->checksum), err);
    if (!ok && err->kind == ERROR_INVALID)
        unlink(partial_path);
    close(partial.fd);
    return ok;
}

static bool blob_link(const struct snapshot *snapshot, const struct hub_file *file,
                      struct error *err)
{
    char path[PATH_MAX];
    char target[sizeof "../../../blobs/" + sizeof file->checksum];

    snprintf(target, sizeof target, "%s../../blobs/%s", strchr(file->name, '/') ? "../" : "",
             file->checksum);
    unlink(snapshot_file(path, snapshot, file->name));
    /* Another tool may have just made the same link. */
    return symlink(target, path) == 0 || errno == EEXIST ||
           error_from_errno(err, "cannot create the link %s", path);
}

bool hub_blob_get(const struct snapshot *snapshot, struct hub_client *client, struct hub_file *file,
                  struct error *err)
{
    char path[PATH_MAX];

    return (file_make_folders_for(snapshot_file(path, snapshot, file->name), err) &&
            file_make_folders(snapshot_path(path, snapshot, "blobs", ""), err) &&
            (blob_is_cached(snapshot, file, client->stop) ||
             blob_download(snapshot, client, file, err)) &&
            blob_link(snapshot, file, err)) ||
           error_prefix(err, "%s", file->name);
}
