/*
 * The files that a list of inputs stands for. Folders are entered in byte order of names; there,
 * hidden files, pipes, devices and links that loop are passed over, and so are a manager's
 * files about a crash, but for its reproducer.
 */
#pragma once

#include "syzencoder/base/options.h"

struct walk;

/*
 * Chooses among what folders hold; a path that is given is always taken. A glob is held to a name
 * or, if it has a slash, to a path from any of its folders on.
 */
struct walk_filter {
    struct option_list include; /* of files; if it is empty, all */
    struct option_list exclude; /* of files and folders */
    bool crash_logs;            /* whether "all" takes in a crash's execution logs */
};

enum walk_status {
    WALK_FILE,  /* or "-" */
    WALK_FAULT, /* the error names a path that cannot be reached, and the walk can go on */
    WALK_END,
};

/* `paths` and `filter`, which may be NULL, must outlive the walk. */
struct walk *walk_new(char *const *paths, size_t count, const struct walk_filter *filter,
                      struct error *err);
void walk_free(struct walk *walk);

/* Skips the file that is open as `fd` if it is in an input folder. */
bool walk_ignore(struct walk *walk, int fd, struct error *err);

/* `*path` lasts until the next step. A fault has one too. */
enum walk_status walk_next(struct walk *walk, const char **path, struct error *err);

/* Whether that path was found in a folder, and not given. */
bool walk_is_in_folder(const struct walk *walk);
