/* A result's JSON line: its origin, which is "id", "source" and "title", and then the result. */
#pragma once

#include "syzencoder/base/buffer.h"
#include "syzencoder/formats/json_parser.h"

/* Where a program came from. */
struct origin {
    const char *id;
    const char *source; /* NULL only in lines of the first version */
    const char *title;  /* of a crash, or NULL */
    bool numbered;      /* the id is a JSON integer */
};

/* Appends its members. `prefix` goes before the names "source" and "title". */
void origin_write(struct buffer *out, const char *id_name, const char *prefix,
                  const struct origin *origin);

/* Whether they are the same id of the same file, however its path is spelt. */
bool origin_is_same(const struct origin *a, const struct origin *b);

enum line_member { LINE_ID, LINE_SOURCE, LINE_TITLE, LINE_TOKENS, LINE_TRUNCATED, LINE_EMBEDDING };

/* A line that was read back. A zeroed struct is empty. It may read many lines, but not move. */
struct saved_line {
    struct origin origin; /* NULL where the line lacks a member */
    size_t origin_end;    /* where a comma and the result follow */
    size_t token_count;
    bool truncated;
    struct buffer vector; /* the floats of "embedding", which are finite */

    /* Private. */
    struct buffer strings[LINE_TITLE + 1];
    struct json_parser parser; /* kept between whole lines */
    bool whole;
    size_t depth;
    size_t member; /* whose value is being read; past the last if it is not one of ours */
};

/* The rest may be large, so it is read only if `whole`. */
bool saved_line_read(struct saved_line *line, const char *text, size_t size, bool whole,
                     struct error *err);

void saved_line_release(struct saved_line *line);
