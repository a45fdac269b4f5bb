#include "syzencoder/formats/walk.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>

#define TITLE_FILE    "description"
#define LONGEST_TITLE (64 * KIB)

static const struct {
    const char *pattern;
    enum crash_file kind;
} crash_names[] = {
    {"repro.prog", CRASH_REPRODUCER},
    {"@(log+([0-9])|repro.log)", CRASH_LOG},
    {"@(" TITLE_FILE "|strace.*|title-stat|repro.@(cprog|report|stats|tag))", CRASH_NO_PROGRAM},
    {"@(vmcore*|mount_+([0-9])*)", CRASH_NO_PROGRAM},
    {"@(report|tag|machineInfo|repro)+([0-9])", CRASH_NO_PROGRAM},
};

static char *title_path(char out[PATH_MAX], const char *beside)
{
    snprintf(out, PATH_MAX, "%.*s" TITLE_FILE, (int)(basename(beside) - beside), beside);
    return out;
}

static enum crash_file find_crash_file(const struct walk *walk)
{
    char title[PATH_MAX];
    struct stat status;

    if (stat(title_path(title, walk->path), &status) != 0 || !S_ISREG(status.st_mode))
        return CRASH_NONE;
    for (size_t i = 0; i < COUNT_OF(crash_names); i++) {
        if (fnmatch(crash_names[i].pattern, basename(walk->path), FNM_EXTMATCH) == 0)
            return crash_names[i].kind;
    }
    return walk->tree ? CRASH_STRAY : CRASH_NONE;
}

bool walk_read_title(const struct walk *walk, struct buffer *title, struct error *err)
{
    char path[PATH_MAX];

    if (!file_read(title_path(path, walk->path), LONGEST_TITLE, title, err))
        return false;
    buffer_truncate(title, strcspn(title->data, "\r\n"));
    return true;
}

/* Not alphasort(), whose order depends on the locale. */
static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* A pipe or device, which could block for ever, or our own output. */
static bool is_passed_over(const struct walk *walk, const struct stat *status)
{
    for (size_t at = 0; at < walk->ignored.size; at += sizeof *status) {
        if (file_is_same((const void *)(walk->ignored.data + at), status))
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

static bool is_chosen(const struct walk *walk, bool is_folder)
{
    static const struct walk_filter usual;
    const struct walk_filter *filter = walk->filter ? walk->filter : &usual;

    if (*basename(walk->path) == '.' || any_matches(&filter->exclude, walk->path))
        return false;
    if (is_folder || walk->crash == CRASH_NO_PROGRAM)
        return is_folder;
    if (filter->include.count > 0)
        return any_matches(&filter->include, walk->path);
    return walk->crash != CRASH_LOG || filter->crash_logs;
}

static enum walk_status fail(const struct walk *walk, int cause, struct error *err)
{
    errno = cause;
    error_from_errno(err, "%s", walk->path);
    return WALK_FAULT;
}

static enum walk_status next_in_tree(struct walk *walk, struct error *err)
{
    for (FTSENT *entry; errno = 0, (entry = fts_read(walk->tree));) {
        int kind = entry->fts_info;

        if (kind == FTS_DP || kind == FTS_DC)
            continue;
        walk->path = entry->fts_path;
        walk->crash = find_crash_file(walk);
        if (entry->fts_level > FTS_ROOTLEVEL && !is_chosen(walk, kind == FTS_D || kind == FTS_DNR))
            fts_set(walk->tree, entry, FTS_SKIP);
        else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS || kind == FTS_SLNONE)
            return fail(walk, kind == FTS_SLNONE ? ENOENT : entry->fts_errno, err);
        else if (!is_passed_over(walk, entry->fts_statp))
            return WALK_FILE;
    }

    int cause = errno;
    fts_close(walk->tree);
    walk->tree = NULL;
    walk->path = walk->paths[-1];
    return cause != 0 ? fail(walk, cause, err) : WALK_END;
}

enum walk_status walk_next(struct walk *walk, struct error *err)
{
    for (;;) {
        enum walk_status found = walk->tree ? next_in_tree(walk, err) : WALK_END;
        struct stat status;

        if (found != WALK_END || walk->paths_left == 0)
            return found;

        char *roots[] = {*walk->paths++, NULL};
        walk->paths_left--;
        walk->path = roots[0];
        walk->crash = find_crash_file(walk);
        if (strcmp(walk->path, "-") == 0 || manager_is_address(walk->path))
            return WALK_FILE;
        if (stat(walk->path, &status) != 0)
            return fail(walk, errno, err);
        if (!S_ISDIR(status.st_mode))
            return WALK_FILE;
        if (!(walk->tree = fts_open(roots, FTS_LOGICAL, compare_names)))
            return fail(walk, errno, err);
    }
}

bool walk_ignore(struct walk *walk, int fd, struct error *err)
{
    struct stat status;

    if (fstat(fd, &status) != 0)
        return error_from_errno(err, "cannot examine the output");
    buffer_append(&walk->ignored, &status, sizeof status);
    return buffer_check(&walk->ignored, err);
}

void walk_release(struct walk *walk)
{
    if (walk->tree)
        fts_close(walk->tree);
    buffer_release(&walk->ignored);
}
