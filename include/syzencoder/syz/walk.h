/*
 * The files that a list of inputs stands for. Folders are entered in byte order of names; there,
 * hidden files, pipes, devices and links that loop are passed over.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

struct walk;

enum walk_status {
    WALK_FILE,  /* or "-" */
    WALK_FAULT, /* the error names a path that cannot be reached, and the walk can go on */
    WALK_END,
};

/* `paths` must outlive the walk. */
struct walk *walk_new(char *const *paths, size_t count, struct error *err);
void walk_free(struct walk *walk);

/* Skips the file that is open as `fd` if it is in an input folder. */
bool walk_ignore(struct walk *walk, int fd, struct error *err);

/* `*path` lasts until the next step. A fault has one too, unless it is ERROR_MEMORY. */
enum walk_status walk_next(struct walk *walk, const char **path, struct error *err);
