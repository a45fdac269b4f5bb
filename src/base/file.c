#include "syzencoder/base/file.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/random.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define STAGED_MARK      ".partial-"
#define STAGED_TAIL      "??????" /* a placeholder for the random suffix */
#define MOST_NAMES_TRIED 100

/* A younger staged file may be one that another process is still working on. */
#define STALE_SECONDS 600

static bool read_to_end(int fd, const char *path, size_t limit, struct buffer *out,
                        struct error *err)
{
    char chunk[64 * KIB];

    for (size_t total = 0;;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk));

        if (got < 0)
            return error_from_errno(err, "cannot read %s", path);
        total += (size_t)got;
        if (total > limit)
            return error_set(err, ERROR_TOO_LARGE, "%s is larger than %zu bytes", path, limit);
        buffer_append(out, chunk, (size_t)got);
        if (got == 0 || out->failed)
            return buffer_check(out, err);
    }
}

bool file_read(const char *path, size_t limit, struct buffer *out, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return error_from_errno(err, "cannot open %s", path);

    bool ok = read_to_end(fd, path, limit, out, err);
    close(fd);
    return ok;
}

bool file_read_at(int fd, const char *path, void *out, size_t size, uint64_t offset,
                  struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got =
            TEMP_FAILURE_RETRY(pread(fd, (char *)out + done, size - done, (off_t)(offset + done)));

        if (got < 0)
            return error_from_errno(err, "cannot read %s", path);
        if (got == 0)
            return error_set(err, ERROR_SYSTEM, "%s was cut short while in use", path);
        done += (size_t)got;
    }
    return true;
}

bool file_write(int fd, const char *path, const void *bytes, size_t size, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, size - done));

        if (put < 0)
            return error_from_errno(err, "cannot write %s", path);
        done += (size_t)put;
    }
    return true;
}

/*
 * Until the folder is flushed, a power cut can undo a change to it. But the change has been made
 * and everyone sees it, so to report a failure would be untrue.
 */
static void flush_folder_of(const char *path)
{
    char copy[PATH_MAX];

    snprintf(copy, sizeof copy, "%s", path);

    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) != 0)
        log_warning("cannot flush the folder of %s, so a power cut may undo the change: %s", path,
                    strerror(errno));
    if (fd >= 0)
        close(fd);
}

bool file_commit(int fd, const char *from, const char *to, struct error *err)
{
    if (fsync(fd) != 0)
        return error_from_errno(err, "cannot write %s", to);
    if (rename(from, to) != 0)
        return error_from_errno(err, "cannot rename %s to %s", from, to);
    flush_folder_of(to);
    return true;
}

/* Not mkostemp(), which creates the file with mode 0600 and ignores the umask. */
static int create_unique(char *path)
{
    char *tail = strchr(path, '\0') - strlen(STAGED_TAIL);
    struct random random = {random_branch((uint64_t)gettid(), (uint64_t)(clock_seconds() * 1e9))};

    for (int tries = 1;; tries++) {
        snprintf(tail, sizeof STAGED_TAIL, "%06x", (unsigned)random_next(&random) & 0xffffff);

        int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
        if (fd >= 0 || errno != EEXIST || tries == MOST_NAMES_TRIED)
            return fd;
    }
}

bool file_stage(struct staged_file *staged, const char *path, const void *bytes, size_t size,
                struct error *err)
{
    *staged = (struct staged_file){-1, memory_format(err, "%s" STAGED_MARK STAGED_TAIL, path)};
    if (!staged->path)
        return false;
    staged->fd = create_unique(staged->path);
    if (staged->fd < 0)
        return error_from_errno(err, "cannot create %s", path);
    return file_write(staged->fd, path, bytes, size, err);
}

bool file_publish(struct staged_file *staged, const char *path, struct error *err)
{
    if (!file_commit(staged->fd, staged->path, path, err))
        return false;
    free(staged->path);
    staged->path = NULL;
    return true;
}

void file_unstage(struct staged_file *staged)
{
    if (staged->fd >= 0 && staged->path)
        unlink(staged->path);
    if (staged->fd >= 0)
        close(staged->fd);
    free(staged->path);
}

void file_sweep(int folder_fd, const char *name)
{
    const char *mark = strstr(name, STAGED_MARK);
    struct stat status;

    if (mark && strlen(mark) == strlen(STAGED_MARK STAGED_TAIL) &&
        fstatat(folder_fd, name, &status, 0) == 0 && time(NULL) - status.st_mtime > STALE_SECONDS)
        unlinkat(folder_fd, name, 0);
}

void file_sweep_beside(const char *path)
{
    struct buffer pattern = {0};
    glob_t found;

    for (const char *c = path; *c; c++)
        buffer_printf(&pattern, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
    buffer_puts(&pattern, STAGED_MARK STAGED_TAIL);
    if (!pattern.failed && glob(pattern.data, GLOB_NOSORT, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++)
            unlink(found.gl_pathv[i]);
        globfree(&found);
    }
    buffer_release(&pattern);
}

bool file_replace(const char *path, const void *bytes, size_t size, struct error *err)
{
    struct staged_file staged;
    bool ok = file_stage(&staged, path, bytes, size, err) && file_publish(&staged, path, err);

    file_unstage(&staged);
    return ok;
}

bool file_remove(const char *path, struct error *err)
{
    if (unlink(path) != 0)
        return error_from_errno(err, "cannot remove %s", path);
    flush_folder_of(path);
    return true;
}

bool file_make_folders(const char *path, struct error *err)
{
    size_t length = strlen(path);
    char *prefix = memory_copy(path, length, err);
    bool ok = prefix != NULL;

    for (size_t end = 1; ok && end <= length; end++) {
        if (end < length && path[end] != '/')
            continue;
        prefix[end] = '\0';
        if (mkdir(prefix, 0777) != 0 && errno != EEXIST)
            ok = error_from_errno(err, "cannot create the folder %s", prefix);
        prefix[end] = path[end];
    }
    free(prefix);
    return ok;
}

bool file_make_folders_for(const char *path, struct error *err)
{
    char *copy = memory_copy(path, strlen(path), err);
    bool ok = copy && file_make_folders(dirname(copy), err);

    free(copy);
    return ok;
}

struct file_path path_format(const char *format, ...)
{
    struct file_path path;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}
