/* Walks the paths and the folders under them, and reads each file as a source. */
#include "source.h"

#include "syzencoder/base/memory.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct identity {
    dev_t device;
    ino_t inode;
};

struct folder {
    struct folder *parent;
    struct identity identity;
    size_t path_size; /* its path, with a final slash, is that much of the reader's */
    struct dirent **entries;
    int count, next;
};

struct reader {
    char *const *paths;
    size_t paths_left;
    struct folder *folder; /* the innermost that is being walked */
    struct buffer path;
    struct source source;
    struct identity *ignored;
    size_t ignored_count, ignored_capacity;
};

static struct identity identity_of(const struct stat *status)
{
    return (struct identity){status->st_dev, status->st_ino};
}

static bool is_file(struct identity identity, const struct stat *status)
{
    return identity.device == status->st_dev && identity.inode == status->st_ino;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* Not alphasort(), whose order depends on the locale. */
static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool enter_folder(struct reader *reader, const struct stat *status, struct error *err)
{
    struct buffer *path = &reader->path;
    struct folder *folder = memory_new(1, sizeof *folder, err);

    if (!folder)
        return false;
    folder->parent = reader->folder;
    folder->identity = identity_of(status);
    reader->folder = folder;
    folder->count = scandir(path->data, &folder->entries, is_visible, compare_names);
    if (folder->count < 0)
        return error_from_errno(err, "%s", path->data);
    if (path->data[path->size - 1] != '/')
        buffer_puts(path, "/");
    folder->path_size = path->size;
    return true;
}

static void leave_folder(struct reader *reader)
{
    struct folder *folder = reader->folder;

    reader->folder = folder->parent;
    for (int i = 0; i < folder->count; i++)
        free(folder->entries[i]);
    free(folder->entries);
    free(folder);
}

/* In a folder: a pipe or device, which could block for ever, a link that loops, or our output. */
static bool is_passed_over(const struct reader *reader, const struct stat *status)
{
    for (const struct folder *folder = reader->folder; folder; folder = folder->parent) {
        if (is_file(folder->identity, status))
            return true;
    }
    for (size_t i = 0; i < reader->ignored_count; i++) {
        if (is_file(reader->ignored[i], status))
            return true;
    }
    return !S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode);
}

static bool open_source(struct reader *reader, const char *name, int fd, struct error *err)
{
    return fd >= 0 ? source_open(&reader->source, name, fd, err)
                   : error_from_errno(err, "%s", name);
}

static bool visit_path(struct reader *reader, struct error *err)
{
    const char *path = reader->path.data;
    struct stat status;

    if (!buffer_check(&reader->path, err))
        return false;
    if (strcmp(path, "-") == 0)
        return open_source(reader, "stdin", fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), err);
    if (stat(path, &status) != 0)
        return error_from_errno(err, "%s", path);
    if (reader->folder && is_passed_over(reader, &status))
        return true;
    if (S_ISDIR(status.st_mode))
        return enter_folder(reader, &status, err);
    return open_source(reader, path, open(path, O_RDONLY | O_CLOEXEC), err);
}

/* Returns false if there is no further path. */
static bool advance_path(struct reader *reader)
{
    while (reader->folder && reader->folder->next >= reader->folder->count)
        leave_folder(reader);

    struct folder *folder = reader->folder;
    if (folder) {
        buffer_truncate(&reader->path, folder->path_size);
        buffer_puts(&reader->path, folder->entries[folder->next++]->d_name);
        return true;
    }
    if (reader->paths_left == 0)
        return false;
    buffer_release(&reader->path);
    buffer_puts(&reader->path, *reader->paths++);
    reader->paths_left--;
    return true;
}

struct reader *reader_new(char *const *paths, size_t count, struct error *err)
{
    struct reader *reader = memory_new(1, sizeof *reader, err);

    if (reader) {
        reader->paths = paths;
        reader->paths_left = count;
    }
    return reader;
}

void reader_free(struct reader *reader)
{
    if (!reader)
        return;
    source_close(&reader->source);
    while (reader->folder)
        leave_folder(reader);
    buffer_release(&reader->path);
    free(reader->ignored);
    free(reader);
}

bool reader_ignore(struct reader *reader, int fd, struct error *err)
{
    struct stat status;

    if (fstat(fd, &status) != 0)
        return error_from_errno(err, "cannot examine the output");

    struct identity *ignored = memory_grow(reader->ignored, &reader->ignored_capacity,
                                           reader->ignored_count + 1, sizeof *ignored, err);
    if (!ignored)
        return false;
    reader->ignored = ignored;
    reader->ignored[reader->ignored_count++] = identity_of(&status);
    return true;
}

enum reader_status reader_next(struct reader *reader, struct reader_item *item, struct error *err)
{
    enum reader_status status;

    while ((status = source_next(&reader->source, item, err)) == READER_END) {
        source_close(&reader->source);
        *item = (struct reader_item){0};
        if (!advance_path(reader))
            return READER_END;
        if (!visit_path(reader, err))
            return READER_FAULT;
    }
    return status;
}

static bool visit_all(struct reader *reader, reader_visitor *visit, void *context,
                      const atomic_bool *stop, struct error *err)
{
    for (bool any = false;; any = true) {
        struct reader_item item;
        enum reader_status status = reader_next(reader, &item, err);

        /* First, since the signal that sets it may be why a read failed or a pipe ended. */
        if (stop && *stop)
            return error_set(err, ERROR_CANCELLED, "interrupted");
        if (status == READER_FAULT)
            return false;
        if (status == READER_END)
            return any || error_set(err, ERROR_INVALID, "the input holds no program");
        if (!visit(context, &item, err))
            return error_prefix(err, "%s", item.place);
    }
}

bool reader_visit(char *const *paths, size_t count, reader_visitor *visit, void *context,
                  const atomic_bool *stop, struct error *err)
{
    struct reader *reader = reader_new(paths, count, err);
    bool ok = reader && visit_all(reader, visit, context, stop, err);

    reader_free(reader);
    return ok;
}
