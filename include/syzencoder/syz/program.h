/* syzkaller's program text: one call per line. */
#pragma once

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/span.h"

#include <stdint.h>

/* On a manager's /report page, the program follows this line, up to any C reproducer. */
#define PROGRAM_REPORT_HEADING "Syzkaller reproducer:"

/* A line that is neither blank nor a comment. */
struct program_line {
    struct span text;  /* in the program's text, with its line end */
    struct span body;  /* that, less its line end and, if raw, blanks and a comment */
    struct span name;  /* the call's name there; empty if the line is not a call */
    size_t origin;     /* where text.start lies in the source */
    size_t origin_end; /* where the line's end lies in the source, or the source ends */
    size_t number;     /* its line number in the source, from 1 */
    bool joined; /* another call follows on that line, so its own line end takes no bytes there */
};

static inline bool program_line_is_call(const struct program_line *line)
{
    return span_length(line->name) > 0;
}

/* A zeroed struct is empty. */
struct program {
    struct buffer text;
    struct program_line *lines;
    size_t line_count;
    size_t line_capacity;
    size_t call_count;
    size_t first_joined; /* the number of the first line that had several calls, or 0 */
    size_t first_hiding; /* likewise with a call in its comment, if line ends seem to be lost */
    size_t source_size;
    struct buffer decoded;   /* a UTF-16 source in UTF-8; the lines' origins then refer to this */
    uint32_t *utf16_offsets; /* where the character of each of those bytes starts in the source */
    bool raw;
};

/*
 * Fills an empty `program` with `source` in the form that syzkaller prints: no byte-order mark,
 * comments, blank lines, indentation or trailing blanks, and one LF after each line. UTF-16 with
 * its mark becomes UTF-8, a report gives its reproducer, and in a source without LF, CR ends lines.
 * Calls that share a line each get their own. With `raw` the text is kept as it is and only its
 * calls are found. Over a million kept lines are ERROR_TOO_LARGE. Release `program` after a failure
 * too.
 */
bool program_parse(struct program *program, const char *source, size_t size, bool raw,
                   struct error *err);

/*
 * Unless the program is raw, it is ERROR_INVALID if it has no call, or if its source is plainly
 * something else, such as a C reproducer, a kernel report or an archive. The message says which.
 */
bool program_check(const struct program *program, const char *source, struct error *err);

/* Fails if the bytes start as a known format that is not a program's text. */
bool diagnose_format(const char *bytes, size_t size, struct error *err);

void program_release(struct program *program);

/*
 * Maps a range of the program's text to the source. An LF that cleaning added takes no bytes
 * there, and the empty range at 0 maps to itself.
 */
struct span program_source_span(const struct program *program, struct span span);
