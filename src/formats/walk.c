#include "syzencoder/formats/walk.h"

#include "crash.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/memory.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

struct walk_folder {
    struct walk_folder *parent;
    struct stat status;
    size_t path_size; /* the length of its path in the walk's, with a final slash */
    struct dirent **entries;
    int count, next;
};

struct walk {
    char *const *paths;
    size_t paths_left;
    struct walk_filter filter;
    struct walk_folder *folder; /* the innermost that is being walked */
    struct buffer path;
    struct stat *ignored;
    size_t ignored_count, ignored_capacity;
};

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* Not alphasort(), whose order depends on the locale. */
static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool enter_folder(struct walk *walk, const struct stat *status, struct error *err)
{
    struct buffer *path = &walk->path;
    struct walk_folder *folder = memory_new(1, sizeof *folder, err);

    if (!folder)
        return false;
    folder->parent = walk->folder;
    folder->status = *status;
    walk->folder = folder;
    folder->count = scandir(path->data, &folder->entries, is_visible, compare_names);
    if (folder->count < 0)
        return error_from_errno(err, "%s", path->data);
    if (path->data[path->size - 1] != '/')
        buffer_puts(path, "/");
    folder->path_size = path->size;
    return true;
}

static void leave_folder(struct walk *walk)
{
    struct walk_folder *folder = walk->folder;

    walk->folder = folder->parent;
    for (int i = 0; i < folder->count; i++)
        free(folder->entries[i]);
    free(folder->entries);
    free(folder);
}

/* In a folder: a pipe or device, which could block for ever, a link that loops, or our output. */
static bool is_passed_over(const struct walk *walk, const struct stat *status)
{
    for (const struct walk_folder *folder = walk->folder; folder; folder = folder->parent) {
        if (file_is_same(&folder->status, status))
            return true;
    }
    for (size_t i = 0; i < walk->ignored_count; i++) {
        if (file_is_same(&walk->ignored[i], status))
            return true;
    }
    return !S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode);
}

static bool glob_matches(const char *glob, const char *path)
{
    const char *tail = strchr(glob, '/') ? path : basename(path);

    while (fnmatch(glob, tail, 0) != 0) {
        tail = strchr(tail, '/');
        if (!tail)
            return false;
        tail++;
    }
    return true;
}

static bool any_matches(const struct option_list *globs, const char *path)
{
    for (size_t i = 0; i < globs->count; i++) {
        if (glob_matches(globs->values[i], path))
            return true;
    }
    return false;
}

static bool is_chosen(const struct walk_filter *filter, const char *path, bool is_folder)
{
    if (any_matches(&filter->exclude, path))
        return false;
    if (is_folder)
        return true;

    enum crash_file kind = crash_file_at(path);
    if (kind == CRASH_NO_PROGRAM)
        return false;
    if (filter->include.count > 0)
        return any_matches(&filter->include, path);
    return kind != CRASH_LOG || filter->crash_logs;
}

/* Returns false if there is no further path. */
static bool advance_path(struct walk *walk)
{
    while (walk->folder && walk->folder->next >= walk->folder->count)
        leave_folder(walk);

    struct walk_folder *folder = walk->folder;
    if (folder) {
        buffer_truncate(&walk->path, folder->path_size);
        buffer_puts(&walk->path, folder->entries[folder->next++]->d_name);
        return true;
    }
    if (walk->paths_left == 0)
        return false;
    buffer_release(&walk->path);
    buffer_puts(&walk->path, *walk->paths++);
    walk->paths_left--;
    return true;
}

struct walk *walk_new(char *const *paths, size_t count, const struct walk_filter *filter,
                      struct error *err)
{
    struct walk *walk = memory_new(1, sizeof *walk, err);

    if (walk) {
        walk->paths = paths;
        walk->paths_left = count;
        walk->filter = filter ? *filter : (struct walk_filter){0};
    }
    return walk;
}

void walk_free(struct walk *walk)
{
    if (!walk)
        return;
    while (walk->folder)
        leave_folder(walk);
    buffer_release(&walk->path);
    free(walk->ignored);
    free(walk);
}

bool walk_ignore(struct walk *walk, int fd, struct error *err)
{
    struct stat status;

    if (fstat(fd, &status) != 0)
        return error_from_errno(err, "cannot examine the output");

    struct stat *ignored = memory_grow(walk->ignored, &walk->ignored_capacity,
                                       walk->ignored_count + 1, sizeof *ignored, err);
    if (!ignored)
        return false;
    walk->ignored = ignored;
    walk->ignored[walk->ignored_count++] = status;
    return true;
}

enum walk_status walk_next(struct walk *walk, const char **path, struct error *err)
{
    while (advance_path(walk)) {
        struct stat status;

        *path = NULL;
        if (!buffer_check(&walk->path, err))
            return WALK_FAULT;
        *path = walk->path.data;
        if (strcmp(*path, "-") == 0)
            return WALK_FILE;

        bool exists = stat(*path, &status) == 0;
        int cause = errno;
        if (walk->folder && !is_chosen(&walk->filter, *path, exists && S_ISDIR(status.st_mode)))
            continue;
        if (!exists) {
            errno = cause;
            error_from_errno(err, "%s", *path);
            return WALK_FAULT;
        }
        if (walk->folder && is_passed_over(walk, &status))
            continue;
        if (!S_ISDIR(status.st_mode))
            return WALK_FILE;
        if (!enter_folder(walk, &status, err))
            return WALK_FAULT;
    }
    return WALK_END;
}

bool walk_is_in_folder(const struct walk *walk)
{
    return walk->folder != NULL;
}
