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

bool blob_empty(struct blob *blob, struct error *err)
{
    blob->size = 0;
    return ftruncate(blob->fd, 0) == 0 || error_from_errno(err, "cannot write %s", blob->path);
}

/* Hashes a small file as git does, with a header, and any other with SHA-256. */
static bool blob_checksum(char out[HUB_SHA256_DIGITS + 1], const struct blob *blob, bool as_git,
                          const atomic_bool *stop, struct error *err)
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
static bool blob_verify(struct download *download, struct error *err)
{
    const struct blob *blob = &download->blob;
    struct hub_file *file = &download->file;
    char found[sizeof file->checksum];

    if (file->size >= 0 && blob->size != file->size)
        return error_set(err, ERROR_INVALID, "got %" PRId64 " bytes instead of %" PRId64,
                         blob->size, file->size);
    if (!blob_checksum(found, blob, strlen(file->checksum) == HUB_SHA1_DIGITS, download->stop, err))
        return false;
    if (*file->checksum && strcmp(found, file->checksum) != 0)
        return error_set(err, ERROR_INVALID, "the checksum is %s instead of %s", found,
                         file->checksum);
    memcpy(file->checksum, found, strlen(found) + 1);
    return true;
}

static bool blob_open(struct blob *blob, int flags, struct error *err)
{
    blob->fd = open(blob->path, flags | O_CLOEXEC, 0666);
    if (blob->fd < 0)
        return error_from_errno(err, "cannot open %s", blob->path);
    blob->size = lseek(blob->fd, 0, SEEK_END);
    return true;
}

static bool blob_is_cached(struct download *download)
{
    struct blob *blob = &download->blob;
    struct error ignored;

    snapshot_path(blob->path, download->snapshot, "blobs", download->file.checksum);
    if (!*download->file.checksum || !blob_open(blob, O_RDONLY, &ignored))
        return false;

    bool valid = blob_verify(download, &ignored);
    close(blob->fd);
    return valid;
}

static bool blob_fill(struct download *download, struct error *err)
{
    return hub_request(download, HUB_FILL_BLOB, err) && blob_verify(download, err);
}

/* A blob gets its name, which is its checksum, only once it matches that. */
static bool blob_download(struct download *download, struct error *err)
{
    const struct snapshot *snapshot = download->snapshot;
    const struct hub_file *file = &download->file;
    struct blob *blob = &download->blob;
    char path[PATH_MAX];

    if (!*file->checksum)
        log_warning("%s: the hub gives no checksum, so only the length is checked", file->name);

    /* Hugging Face's own tools do not take our lock, so they must not share this name. */
    snprintf(blob->path, PATH_MAX, "%s/%s/blobs/%s.syzencoder.incomplete", snapshot->root,
             snapshot->folder, *file->checksum ? file->checksum : basename(file->name));
    if (!file_make_folders_for(blob->path, err) ||
        !blob_open(blob, O_RDWR | O_CREAT | O_APPEND, err))
        return false;

    bool ok = blob_fill(download, err);
    if (!ok && err->kind == ERROR_INVALID) {
        /* The bad bytes may be ones that a crash left behind. */
        log_warning("%s: %s; starting again", file->name, err->message);
        ok = blob_empty(blob, err) && blob_fill(download, err);
    }
    ok = ok && file_commit(blob->fd, blob->path,
                           snapshot_path(path, snapshot, "blobs", file->checksum), err);
    if (!ok && err->kind == ERROR_INVALID)
        unlink(blob->path);
    close(blob->fd);
    return ok;
}

bool blob_get(struct download *download, struct error *err)
{
    const struct hub_file *file = &download->file;
    char path[PATH_MAX], target[sizeof "../../../blobs/" + sizeof file->checksum];

    if (!file_make_folders_for(snapshot_file(path, download->snapshot, file->name), err) ||
        !(blob_is_cached(download) || blob_download(download, err)))
        return false;
    snprintf(target, sizeof target, "%s../../blobs/%s", strchr(file->name, '/') ? "../" : "",
             file->checksum);
    unlink(path);
    /* Another tool may have just made the same link. */
    return symlink(target, path) == 0 || errno == EEXIST ||
           error_from_errno(err, "cannot create the link %s", path);
}
