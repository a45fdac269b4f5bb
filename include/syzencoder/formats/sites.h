/* The sites in a kernel's source that a patch changes, a crash's stack passes, or a file defines.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>
#include <stdint.h>

enum site_kind {
    SITE_FUNCTION, /* by its name */
    SITE_LINES,    /* of a function whose name is not given */
    SITE_OUTSIDE,  /* lines that are in no function, or a file that is not C */
    SITE_FILES,    /* all that a path or a glob stands for */
};

struct site {
    enum site_kind kind;
    char *function;                 /* without a clone's suffix; NULL for the other kinds */
    char *file;                     /* or NULL */
    char *old_file;                 /* NULL unless a patch renames the file */
    uint32_t first_line, last_line; /* before a patch; 0 if unknown */
    size_t frame;                   /* in a crash's stack, from 0 at the top */
    int definitions; /* 1 if a patch adds the line with its name, and -1 if it removes that */
};

/* A zeroed struct is empty. */
struct sites {
    struct site *list;
    size_t count, capacity;
};

/* Copies the strings. */
bool sites_add(struct sites *sites, struct site site, struct error *err);

/* Forgets all but the first `count`. */
void sites_truncate(struct sites *sites, size_t count);
void sites_release(struct sites *sites);

/* Whether a path ends in .c or .h. */
bool path_is_c(const char *path);

/*
 * Adds the sites of a patch, of a mail with patches, or of a crash report, which it knows by their
 * content. The file may be packed, and "-" is standard input. No site at all is an error.
 */
bool sites_read_report(struct sites *sites, const char *path, struct error *err);

/* Adds the functions that a C file defines, with their lines, under the name `file`. */
bool sites_read_source(struct sites *sites, const char *path, const char *file, struct error *err);

/* Reads one line of a stack, in place. Returns whether it is one, and then sets the two names. */
bool site_of_frame(struct site *site, char *line);
