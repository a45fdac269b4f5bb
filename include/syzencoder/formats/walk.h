/*
 * The files that a list of inputs stands for. Folders are entered in byte order of names; there,
 * hidden files, pipes, devices and links that loop are passed over, and so are a manager's
 * files about a crash, but for its reproducer.
 */
#pragma once

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/options.h"
#include "syzencoder/formats/manager.h"

#include <fts.h>

/*
 * Chooses among what folders hold; a path that is given is always taken. A glob is held to a name
 * or, if it has a slash, to a path from any of its folders on.
 */
struct walk_filter {
    struct option_list include;     /* of files; if it is empty, all */
    struct option_list exclude;     /* of files and folders */
    bool crash_logs;                /* whether "all" takes in a crash's execution logs */
    struct manager_options manager; /* what a reader takes from a manager */
};

/* What a file is to a crash. A manager keeps each in a folder, with its title in a file. */
enum crash_file {
    CRASH_NONE,  /* not in a crash's folder */
    CRASH_STRAY, /* found there under no name that a manager gives */
    CRASH_REPRODUCER,
    CRASH_LOG,
    CRASH_NO_PROGRAM,
};

/* Set the first three members, which are not copied, and zero the rest. */
struct walk {
    char *const *paths;
    size_t paths_left;
    const struct walk_filter *filter; /* or NULL */

    /* Of the last step. A fault has a path too. */
    const char *path;
    enum crash_file crash;

    FTS *tree;             /* of the given path, if that is a folder */
    struct buffer ignored; /* a struct stat for each file */
};

enum walk_status {
    WALK_FILE,  /* or "-", or a manager's address */
    WALK_FAULT, /* the error names a path that cannot be reached, and the walk can go on */
    WALK_END,
};

enum walk_status walk_next(struct walk *walk, struct error *err);

/* Appends the title of the crash that the last file belongs to. */
bool walk_read_title(const struct walk *walk, struct buffer *title, struct error *err);

/* Skips the file that is open as `fd` if it is in an input folder. */
bool walk_ignore(struct walk *walk, int fd, struct error *err);

void walk_release(struct walk *walk);
