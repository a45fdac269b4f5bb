/* A manager keeps each crash in a folder of its own, with its title in a file. */
#pragma once

#include "syzencoder/base/buffer.h"

enum crash_file {
    CRASH_NONE,  /* not in a crash's folder */
    CRASH_STRAY, /* under no name that we know */
    CRASH_REPRODUCER,
    CRASH_LOG,
    CRASH_NO_PROGRAM,
};

/* What the file at `path` is to its crash. */
enum crash_file crash_file_at(const char *path);

/* Appends the title of the crash that has this file. */
bool crash_read_title(const char *path, struct buffer *title, struct error *err);
