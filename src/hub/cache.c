#include "cache.h"

#include "stop.h"
#include "syzencoder/base/environment.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool find_root(struct hub_cache *cache, struct error *err)
{
    static const struct {
        const char *variable;
        const char *below;
    } places[] = {
        {"HF_HUB_CACHE", ""},
        {"HUGGINGFACE_HUB_CACHE", ""}, /* its older name */
        {"HF_HOME", "/hub"},
        {"XDG_CACHE_HOME", "/huggingface/hub"},
        {"HOME", "/.cache/huggingface/hub"},
    };
    const char *home = getenv("HOME");

    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *base = environment_get(places[i].variable, NULL);

        if (!base)
            continue;

        /* Hugging Face's own tools expand the tilde, and we must find the same folder. */
        bool tilde = home && strncmp(base, "~/", 2) == 0;
        int length = snprintf(cache->root, sizeof cache->root, "%s%s%s", tilde ? home : "",
                              base + tilde, places[i].below);
        return length < (int)sizeof cache->root ||
               error_set(err, ERROR_INVALID, "%s is too long", places[i].variable);
    }
    return error_set(err, ERROR_INVALID, "there is no folder for downloads: set HF_HOME");
}

bool hub_cache_init(struct hub_cache *cache, const char *model, struct error *err)
{
    int owner = (int)strcspn(model, "/");

    if (model[owner])
        snprintf(cache->folder, sizeof cache->folder, "models--%.*s--%s", owner, model,
                 model + owner + 1);
    else
        snprintf(cache->folder, sizeof cache->folder, "models--%s", model);
    return find_root(cache, err);
}

static char *path_of(char out[PATH_MAX], const struct hub_cache *cache, const char *part,
                     const char *name)
{
    snprintf(out, PATH_MAX, "%s/%s/%s/%s", cache->root, cache->folder, part, name);
    return out;
}

static char *link_path(char out[PATH_MAX], const struct hub_cache *cache, const char *commit,
                       const char *name)
{
    snprintf(out, PATH_MAX, "%s/%s/snapshots/%s/%s", cache->root, cache->folder, commit, name);
    return out;
}

void hub_cache_blob_path(char out[PATH_MAX], const struct hub_cache *cache, const char *name,
                         const char *suffix)
{
    snprintf(out, PATH_MAX, "%s/%s/blobs/%s%s", cache->root, cache->folder, name, suffix);
}

bool hub_cache_resolve(const struct hub_cache *cache, const char *revision,
                       char commit[HUB_SHA1_DIGITS + 1])
{
    char path[PATH_MAX];
    struct buffer ref = {0};
    struct error ignored;

    if (!hub_is_hash(revision, HUB_SHA1_DIGITS) &&
        file_read(path_of(path, cache, "refs", revision), KIB, &ref, &ignored)) {
        buffer_truncate(&ref, strcspn(ref.data, "\r\n"));
        revision = ref.data;
    }

    bool known = hub_is_hash(revision, HUB_SHA1_DIGITS);
    if (known)
        memcpy(commit, revision, HUB_SHA1_DIGITS + 1);
    buffer_release(&ref);
    return known;
}

bool hub_cache_has(const struct hub_cache *cache, const char *commit, const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    return stat(link_path(path, cache, commit, name), &status) == 0 && S_ISREG(status.st_mode);
}

char *hub_cache_snapshot(const struct hub_cache *cache, const char *commit, struct error *err)
{
    char path[PATH_MAX];

    return memory_format(err, "%s", path_of(path, cache, "snapshots", commit));
}

/* The kernel drops the lock with its holder, so a killed download leaves none behind. */
static bool wait_for_lock(int fd, const char *path, const atomic_bool *stop, struct error *err)
{
    for (bool first = true; flock(fd, LOCK_EX | LOCK_NB) != 0; first = false) {
        if (errno != EWOULDBLOCK)
            return error_from_errno(err, "cannot lock %s", path);
        if (first)
            log_info("waiting for another process that is downloading this model");
        if (!hub_pause(0.1, stop, err))
            return false;
    }
    return true;
}

int hub_cache_lock(const struct hub_cache *cache, const atomic_bool *stop, struct error *err)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/.locks/%s/syzencoder.lock", cache->root, cache->folder);
    if (!file_make_folders_for(path, err))
        return -1;

    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0) {
        error_from_errno(err, "cannot create %s", path);
    } else if (!wait_for_lock(fd, path, stop, err)) {
        close(fd);
        fd = -1;
    }
    return fd;
}

bool hub_cache_make_folders(const struct hub_cache *cache, const char *commit, struct error *err)
{
    char path[PATH_MAX];

    return file_make_folders(path_of(path, cache, "snapshots", commit), err) &&
           file_make_folders(path_of(path, cache, "blobs", ""), err);
}

bool hub_cache_link(const struct hub_cache *cache, const char *commit, const struct hub_file *file,
                    struct error *err)
{
    char path[PATH_MAX];
    char target[sizeof "../../blobs/" + sizeof file->checksum];

    snprintf(target, sizeof target, "../../blobs/%s", file->checksum);
    unlink(link_path(path, cache, commit, file->name));
    /* Another tool may have just made the same link. */
    return symlink(target, path) == 0 || errno == EEXIST ||
           error_from_errno(err, "cannot create the link %s", path);
}

bool hub_cache_set_ref(const struct hub_cache *cache, const char *revision, const char *commit,
                       struct error *err)
{
    char path[PATH_MAX];

    return file_make_folders_for(path_of(path, cache, "refs", revision), err) &&
           file_replace(path, commit, strlen(commit), err);
}
