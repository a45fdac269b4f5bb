/*
 * The functions that --for names: by a name, lines, files, a patch or a crash. What is on disk is
 * read at once, and is held to coverage once that is known. What yields no function is logged.
 */
#pragma once

#include "syzencoder/formats/functions.h"

struct code_target {
    char *function;   /* its bare name; NULL for a file whose functions cannot be named */
    char *file;       /* as coverage spells it, else from the kernel's root; NULL if nothing says */
    const char *what; /* the first --for that named it */
    size_t frame;     /* in a crash's stack, from 0 at the top; else 0 */
    uint32_t id;      /* in the function table; HASH_ABSENT too if that has only its namesakes */
    uint32_t place;   /* if coverage has it in that file and it has namesakes; else HASH_ABSENT */
    int definitions;  /* that patches add, less those that they remove; below 0 if it is deleted */
};

/* A zeroed struct is empty. */
struct target_set {
    struct code_target *list; /* distinct, in the order in which they were named */
    size_t count, capacity;
    /* Set it if a --for that gives only files is of use. Otherwise that is an error. */
    bool files_suffice;

    struct target_request *requests;
    size_t request_count, request_capacity;
};

/* Call it before any input is read, so that a bad patch or path fails at once. `what` is not
 * copied. */
bool target_set_read(struct target_set *set, const char *what, struct error *err);

/* Fills the list, once all coverage is counted. `known` may be empty. */
bool target_set_resolve(struct target_set *set, const struct function_table *known,
                        struct error *err);

void target_set_release(struct target_set *set);
