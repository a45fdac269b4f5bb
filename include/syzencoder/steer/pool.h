/*
 * The distinct programs to choose from, and all that is known of coverage. What a target means is
 * settled only when all is read, and an input may be a pipe. So texts and coverage wait in a
 * temporary file.
 */
#pragma once

#include "syzencoder/steer/manager_config.h"
#include "syzencoder/wire/session.h"

#include <stdio.h>

struct pool_program {
    struct entry *entry; /* without its text; NULL if it is not to be chosen */
    struct span text;    /* in the file */
    struct span calls;   /* in `calls` */
    bool is_observed;
    bool is_fully_observed; /* a manager's coverage is not, as it has only some calls' */
};

enum { HIT_MOST_CALLS = 40, HIT_ID_BITS = 23 };

/* A function that a program reached. */
struct hit {
    uint64_t calls : HIT_MOST_CALLS; /* a bit for each that did, or 0 if that is not known */
    uint64_t id : HIT_ID_BITS;
    uint64_t is_place : 1; /* the id is that of the function in one file */
};

/* One record's coverage. */
struct observation {
    uint32_t program;
    struct span hits; /* in the file */
};

/* Set the first three members, and zero the rest. */
struct pool {
    struct session *session;
    bool is_for_manager;                 /* a program that one would delete is not to be chosen */
    const struct manager_config *config; /* nor one that this would cut; may be NULL */

    struct pool_program *programs;
    struct hash_index index; /* its `count` is the number of programs */
    size_t program_capacity;
    size_t choosable, unfit, disabled;

    struct observation *observations; /* in the order that they came */
    struct hash_index observed;       /* its `count` is their number */
    size_t observation_capacity;
    struct function_table functions;

    struct strings call_names;
    struct buffer calls; /* a uint32_t for each: its name */

    FILE *file;
    size_t file_size;
};

/* Reads coverage to learn from, and then the programs to choose from, which may have some too. */
bool pool_read(struct pool *pool, struct operands known, struct operands inputs, struct error *err);

/* Replaces what `out` holds with a span of the file. Safe from any thread. */
bool pool_fetch(const struct pool *pool, struct span span, struct buffer *out, struct error *err);

/* The number, in `call_names`, of the name of one of a program's calls. */
static inline uint32_t pool_call(const struct pool *pool, uint32_t program, size_t call)
{
    return ((const uint32_t *)(const void *)
                pool->calls.data)[pool->programs[program].calls.start + call];
}

void pool_release(struct pool *pool);
