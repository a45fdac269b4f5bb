/* Whole-file reads, and writes that survive a crash. Every error names the file. */
#pragma once

#include "syzencoder/base/buffer.h"

#include <limits.h>
#include <stdint.h>
#include <sys/stat.h>

/* One byte longer than the system takes, so that a path which was cut to fit names no file. */
struct file_path {
    char text[PATH_MAX + 1];
};

struct file_path path_format(const char *format, ...) PRINTF_LIKE(1);

static inline struct file_path path_join(const char *folder, const char *name)
{
    return path_format("%s/%s", folder, name);
}

/* Appends the file's bytes to `out`. More than `limit` of them is ERROR_TOO_LARGE. */
bool file_read(const char *path, size_t limit, struct buffer *out, struct error *err);

/* Reads exactly `size` bytes. `path` is for messages, here and below. */
bool file_read_at(int fd, const char *path, void *out, size_t size, uint64_t offset,
                  struct error *err);

bool file_write(int fd, const char *path, const void *bytes, size_t size, struct error *err);

/*
 * Flushes `fd`, renames its file `from` to `to`, and flushes the folder. `fd` stays open. A failure
 * has changed nothing: a folder that cannot be flushed only gets a warning, here and below.
 */
bool file_commit(int fd, const char *from, const char *to, struct error *err);

/* After a crash at any moment, `path` holds either its old contents or all of the new. */
bool file_replace(const char *path, const void *bytes, size_t size, struct error *err);

/* file_replace() in steps, for contents that must be checked before they are published. */
struct staged_file {
    int fd;
    char *path; /* a temporary one beside the real one, until it is published */
};

/* Always follow it with file_unstage(), which removes the file unless it was published. */
bool file_stage(struct staged_file *staged, const char *path, const void *bytes, size_t size,
                struct error *err);
bool file_publish(struct staged_file *staged, const char *path, struct error *err);
void file_unstage(struct staged_file *staged);

/* Removes `name` if it is a staged file that a crash left behind. */
void file_sweep(int folder_fd, const char *name);

/* The same for every staged file of `path`, whatever its age. */
void file_sweep_beside(const char *path);

/* Removes `path` and flushes its folder. */
bool file_remove(const char *path, struct error *err);

/* Whether two results of stat() are of one file. */
static inline bool file_is_same(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Like mkdir -p. */
bool file_make_folders(const char *path, struct error *err);

/* The same for the folder that `path` would be in. */
bool file_make_folders_for(const char *path, struct error *err);
