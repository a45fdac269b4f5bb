/*
 * An output is replaced by renaming, so the lock is on its folder: on one byte, which the file's
 * name picks. A folder takes only shared locks, so a run takes one and then looks for another.
 */
#include "syzencoder/results/output_lock.h"

#include "syzencoder/base/digest.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Takes `folder`, which is NULL if memory ran out. `path` is for messages. */
static bool lock_name(struct output_lock *lock, char *folder, const char *name, const char *path,
                      struct error *err)
{
    struct digest digest = digest_of(name, strlen(name));
    uint32_t place;

    memcpy(&place, digest.bytes, sizeof place);
    *lock = (struct output_lock){folder, -1, folder && access(folder, F_OK) != 0};
    if (!folder || !file_make_folders(folder, err))
        return false;
    lock->fd = open(folder, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (lock->fd < 0)
        return error_from_errno(err, "cannot open %s", folder);

    /* A file system without locks is no reason to refuse the work. */
    struct flock ours = {.l_type = F_RDLCK, .l_start = place / 2, .l_len = 1}, other = ours;
    other.l_type = F_WRLCK;
    return fcntl(lock->fd, F_OFD_SETLK, &ours) != 0 || fcntl(lock->fd, F_OFD_GETLK, &other) != 0 ||
           other.l_type == F_UNLCK || error_set(err, ERROR_BUSY, "another run is using %s", path);
}

bool output_lock_folder(struct output_lock *lock, const char *path, struct error *err)
{
    return lock_name(lock, memory_format(err, "%s", path), "", path, err);
}

bool output_lock_file(struct output_lock *lock, const char *path, struct error *err)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    char *folder = slash ? memory_copy(path, (size_t)(name - path), err) : memory_format(err, ".");

    return lock_name(lock, folder, name, path, err);
}

void output_unlock(struct output_lock *lock)
{
    if (lock->made_folder)
        rmdir(lock->folder);
    if (lock->folder && lock->fd >= 0)
        close(lock->fd);
    free(lock->folder);
    *lock = (struct output_lock){0};
}
