/*
 * The kernel functions that a program reached, from the JSON record that holds it:
 *
 *   "coverage"        a manager's /coverprogs?jsonl=1: files, their functions, and their blocks
 *   "functions"       a list of names
 *   "call_functions"  one such list for each call
 */
#pragma once

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/span.h"

#include <jansson.h>
#include <stdint.h>

struct function {
    char *name;
    size_t programs;               /* that reached it */
    size_t last_record, last_call; /* the reader's marks, which keep a name from counting twice */
};

/* Functions by id, which they get in the order that they first come. A zeroed struct is empty. */
struct function_table {
    struct function *list;
    size_t count, capacity;
    size_t programs; /* all that were counted */
    json_t *ids;     /* by name */
    size_t marks;
};

/* Distinct ids, in no order. */
struct function_set {
    const uint32_t *ids;
    size_t count;
};

struct function_ids {
    uint32_t *ids;
    size_t count, capacity;
};

/* One program's. A zeroed struct is empty, and one struct may read record after record. */
struct coverage {
    struct function_ids program;
    struct function_ids by_call; /* the calls' sets, end to end */
    struct span *calls;          /* each one's part of that */
    size_t call_count;           /* 0 unless the record has "call_functions" */
    size_t call_capacity;
};

/* Whether `record`, which may be NULL, has any of the three members. */
bool coverage_is_in(const json_t *record);

/*
 * Reads the coverage of a program with `call_count` calls, and counts it in `table`. A record with
 * several forms gives their union. In a manager's form, a function whose blocks are listed is
 * reached only if one of them was hit. A record without coverage is ERROR_INVALID. A failure counts
 * nothing, but may leave names in the table that no program reached.
 */
bool coverage_read(struct coverage *coverage, struct function_table *table, const json_t *record,
                   size_t call_count, struct error *err);

void coverage_release(struct coverage *coverage);

/* These last until the next read. */
struct function_set coverage_of_program(const struct coverage *coverage);
struct function_set coverage_of_call(const struct coverage *coverage, size_t call);

bool function_set_has(struct function_set set, uint32_t id);

/* Gives a name its id, counting nothing: so a target can have one before any record is read. */
bool function_table_add(struct function_table *table, const char *name, uint32_t *id,
                        struct error *err);

/* Returns whether the table has the name. */
bool function_table_find(const struct function_table *table, const char *name, uint32_t *id);

/* Fails unless some program reached `name`, with the nearest spellings among those reached. */
bool function_table_require(const struct function_table *table, const char *name,
                            struct error *err);

void function_table_release(struct function_table *table);
