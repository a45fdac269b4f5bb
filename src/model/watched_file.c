#include "watched_file.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_TRIES = 8 };

bool watched_open(struct watched_file *file, const char *path, const char *name, struct error *err)
{
    /* Without O_NONBLOCK, a pipe in the file's place would hang us. */
    *file = (struct watched_file){.fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK),
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    if (file->fd < 0 || fstat(file->fd, &file->opened) != 0)
        return error_from_errno(err, "cannot open %s", name);
    file->name = memory_copy(name, strlen(name), err);
    return file->name != NULL;
}

void watched_close(struct watched_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    free(file->name);
    pthread_mutex_destroy(&file->lock);
}

static bool same_writing(const struct stat *a, const struct stat *b)
{
    return a->st_size == b->st_size && memcmp(&a->st_mtim, &b->st_mtim, sizeof a->st_mtim) == 0;
}

/* This also sees a copy that keeps its times, but a rename or a chmod too. */
static bool same_status(const struct stat *a, const struct stat *b)
{
    return same_writing(a, b) && memcmp(&a->st_ctim, &b->st_ctim, sizeof a->st_ctim) == 0;
}

static bool read_status(const struct watched_file *file, struct stat *out, struct error *err)
{
    return fstat(file->fd, out) == 0 || error_from_errno(err, "cannot read %s", file->name);
}

static bool refuse_changed(const struct watched_file *file, struct error *err)
{
    return error_set(err, ERROR_SYSTEM,
                     "%s was overwritten while in use: put its old contents back, or restart",
                     file->name);
}

/* `now` becomes the status that the answer holds for. */
static bool check_locked(struct watched_file *file, struct stat *now, struct error *err)
{
    struct digest digest;

    if (!read_status(file, now, err))
        return false;
    if (!file->has_digest || now->st_size != file->opened.st_size)
        return same_writing(now, &file->opened) || refuse_changed(file, err);
    if (!same_status(now, &file->compared)) {
        if (!digest_of_file(&digest, file->fd, file->name, err))
            return false;
        file->compared = *now;
        file->matched = memcmp(&digest, &file->digest, sizeof digest) == 0;
    }
    return file->matched || refuse_changed(file, err);
}

static bool check(struct watched_file *file, struct stat *now, struct error *err)
{
    pthread_mutex_lock(&file->lock);
    bool ok = check_locked(file, now, err);
    pthread_mutex_unlock(&file->lock);
    return ok;
}

bool watched_check(struct watched_file *file, struct error *err)
{
    return check(file, &(struct stat){0}, err);
}

bool watched_read(struct watched_file *file, void *out, size_t size, uint64_t offset,
                  struct error *err)
{
    struct stat before, after;

    for (int i = 0; i < MOST_TRIES; i++) {
        if (!check(file, &before, err) ||
            !file_read_at(file->fd, file->name, out, size, offset, err) ||
            !read_status(file, &after, err))
            return false;
        if (same_status(&before, &after))
            return true;
    }
    return error_set(err, ERROR_SYSTEM, "%s keeps changing while it is read", file->name);
}

bool watched_digest(struct watched_file *file, struct digest *out, struct error *err)
{
    pthread_mutex_lock(&file->lock);
    if (!file->has_digest) {
        file->has_digest = file->matched =
            digest_of_file(&file->digest, file->fd, file->name, err) &&
            check_locked(file, &file->compared, err);
    }
    bool ok = file->has_digest;
    *out = file->digest;
    pthread_mutex_unlock(&file->lock);
    return ok;
}
