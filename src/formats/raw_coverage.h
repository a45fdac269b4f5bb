/* Gathers a record's coverage from the tokens of its JSON, so that no tree of it is built. */
#pragma once

#include "syzencoder/base/macros.h"
#include "syzencoder/formats/coverage.h"

enum json_token { TOKEN_NULL, TOKEN_BOOLEAN, TOKEN_NUMBER, TOKEN_STRING, TOKEN_OBJECT, TOKEN_LIST };

enum { RAW_COVERAGE_DEPTH = 8 };

/* A function that was reached. */
struct mention {
    struct span name, file; /* in the text */
    struct span lines;
    size_t call;        /* from 1; 0 outside "call_functions" */
    struct span blocks; /* those that were hit, in `hits` */
};

struct raw_coverage {
    struct buffer text;
    struct buffer hits; /* a uint64_t for each block, made of its lines and columns */
    struct mention *mentions;
    size_t count, capacity;
    size_t call_count;
    unsigned members;         /* a bit for each that has come */
    bool has_list, has_calls; /* that are not null */
    struct error fault;       /* the first; it concerns only a command that wants coverage */

    /* Where the next token falls. */
    uint8_t member, next, open[RAW_COVERAGE_DEPTH];
    size_t depth, ignored_depth;
    struct span file;
    size_t first_in_file;
    bool lists_functions;
    struct raw_function {
        struct mention mention;
        bool has_name, has_blocks, was_hit;
    } function;
    struct raw_block {
        size_t from_line, to_line, from_column, to_column;
        bool was_missed;
    } block;
};

/* The least span that holds both. An empty one holds no line. */
static inline struct span lines_join(struct span a, struct span b)
{
    if (span_length(a) == 0 || span_length(b) == 0)
        return span_length(a) > 0 ? a : b;
    return (struct span){min_size(a.start, b.start), max_size(a.end, b.end)};
}

/* Empties it for the next record, and keeps the room. */
void raw_coverage_clear(struct raw_coverage *raw);
void raw_coverage_release(struct raw_coverage *raw);

void raw_coverage_add_json(struct raw_coverage *raw, const json_t *record);

/* Returns whether a record's member is coverage. If so, pass on all the tokens of its value. */
bool raw_coverage_start(struct raw_coverage *raw, const char *key, size_t size);

/* A whole scalar, or the start of an object or a list. */
void raw_coverage_value(struct raw_coverage *raw, enum json_token token, const char *text,
                        size_t size);
void raw_coverage_key(struct raw_coverage *raw, const char *key, size_t size);
void raw_coverage_close(struct raw_coverage *raw);
