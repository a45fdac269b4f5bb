#include "syzencoder/formats/walk.h"

#include "crash.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/memory.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

struct walk {
    char *const *paths;
    size_t paths_left;
    struct walk_filter filter;
    FTS *tree; /* of the given path, if that is a folder */
    struct stat *ignored;
    size_t ignored_count, ignored_capacity;
};

/* Not alphasort(), whose order depends on the locale. */
static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* A pipe or device, which could block for ever, or our own output. */
static bool is_passed_over(const struct walk *walk, const struct stat *status)
{
    for (size_t i = 0; i < walk->ignored_count; i++) {
        if (file_is_same(&walk->ignored[i], status))
            return true;
    }
    return !S_ISREG(status->st_mode);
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

struct walk *walk_new(char *const *paths, size_t count, const struct walk_filter *filter,
                      struct error *err)
{
    struct walk *walk = memory_new(1, sizeof *walk, err);

    if (walk)
        *walk = (struct walk){paths, .paths_left = count};
    if (walk && filter)
        walk->filter = *filter;
    return walk;
}

void walk_free(struct walk *walk)
{
    if (!walk)
        return;
    if (walk->tree)
        fts_close(walk->tree);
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

static enum walk_status fail(const char *path, int cause, struct error *err)
{
    errno = cause;
    error_from_errno(err, "%s", path);
    return WALK_FAULT;
}

static enum walk_status next_in_tree(struct walk *walk, const char **path, struct error *err)
{
    for (FTSENT *entry; errno = 0, (entry = fts_read(walk->tree));) {
        int kind = entry->fts_info;

        *path = entry->fts_path;
        if (kind == FTS_DP || kind == FTS_DC)
            continue;
        if (entry->fts_level > FTS_ROOTLEVEL &&
            (entry->fts_name[0] == '.' ||
             !is_chosen(&walk->filter, *path, kind == FTS_D || kind == FTS_DNR)))
            fts_set(walk->tree, entry, FTS_SKIP);
        else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS || kind == FTS_SLNONE)
            return fail(*path, kind == FTS_SLNONE ? ENOENT : entry->fts_errno, err);
        else if (!is_passed_over(walk, entry->fts_statp))
            return WALK_FILE;
    }

    int cause = errno;
    fts_close(walk->tree);
    walk->tree = NULL;
    return cause != 0 ? fail(*path = walk->paths[-1], cause, err) : WALK_END;
}

enum walk_status walk_next(struct walk *walk, const char **path, struct error *err)
{
    for (;;) {
        enum walk_status found = walk->tree ? next_in_tree(walk, path, err) : WALK_END;
        struct stat status;

        if (found != WALK_END || walk->paths_left == 0)
            return found;

        char *roots[] = {*walk->paths++, NULL};
        walk->paths_left--;
        *path = roots[0];
        if (strcmp(*path, "-") == 0)
            return WALK_FILE;
        if (stat(*path, &status) != 0)
            return fail(*path, errno, err);
        if (!S_ISDIR(status.st_mode))
            return WALK_FILE;
        if (!(walk->tree = fts_open(roots, FTS_LOGICAL, compare_names)))
            return fail(*path, errno, err);
    }
}

bool walk_is_in_folder(const struct walk *walk)
{
    return walk->tree != NULL;
}
