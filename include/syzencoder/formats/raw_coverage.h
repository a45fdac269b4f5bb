/*
 * The kernel functions that a program reached, from these members of its record:
 *
 *   "coverage"        a manager's /coverprogs?jsonl=1: files, their functions, and their blocks
 *   "functions"       a list of names
 *   "call_functions"  one such list for each call
 *
 * A record with several of them gives their union. A function whose blocks are listed is reached
 * only if one of them was hit. It is gathered from the tokens of the JSON, with no tree.
 */
#pragma once

#include "syzencoder/base/hash.h"
#include "syzencoder/base/span.h"

#include <jansson.h>

enum json_token { TOKEN_NULL, TOKEN_BOOLEAN, TOKEN_NUMBER, TOKEN_STRING, TOKEN_OBJECT, TOKEN_LIST };

/* A function that the record lists. */
struct mention {
    struct span name, file;         /* in `text` */
    struct span blocks;             /* in `hits` */
    size_t call;                    /* from 1; 0 outside "call_functions" */
    uint32_t first_line, last_line; /* of its blocks, hit or not; 0 if they have none */
    bool was_missed;                /* it has a list of blocks, and none was hit */
};

/* A zeroed struct is empty. */
struct raw_coverage {
    struct buffer text;
    struct buffer hits; /* for each block that was hit, a uint64_t hash of its lines and columns */
    struct mention *mentions;
    size_t count, capacity;
    size_t call_count;
    unsigned seen;            /* a bit for each role that has come; 0 without coverage */
    bool has_list, has_calls; /* that are not null */
    struct error fault;       /* the first; it concerns only a command that wants coverage */

    /* Where the next token falls, by the roles of raw_coverage.c. */
    uint8_t member, next, open[8];
    size_t depth, ignored_depth;
    struct span file;
    size_t first_in_file;
    struct mention function;
    struct raw_block {
        double bounds[4];
        bool was_missed;
    } block;
};

/* Empties it for the next record, and keeps the room. */
void raw_coverage_clear(struct raw_coverage *raw);
void raw_coverage_release(struct raw_coverage *raw);

/* Reads a record that is already a tree. Returns `raw`, or NULL if it has none of the members. */
struct raw_coverage *raw_coverage_of_json(struct raw_coverage *raw, const json_t *record);

/* Whether `raw` or all its members are null, which may mean "nothing reached" or "not known". */
bool raw_coverage_is_null(const struct raw_coverage *raw);

/* Whether it is from a manager's export, whose programs are in no order. `raw` may be NULL. */
bool raw_coverage_is_export(const struct raw_coverage *raw);

/* Returns whether a record's member is coverage. If so, pass on all the tokens of its value. */
bool raw_coverage_start(struct raw_coverage *raw, const char *key, size_t size);

/* A whole scalar, or the start of an object or a list. */
void raw_coverage_value(struct raw_coverage *raw, enum json_token token, const char *text,
                        size_t size);
void raw_coverage_key(struct raw_coverage *raw, const char *key, size_t size);
void raw_coverage_close(struct raw_coverage *raw);
