/* The grammar of one line of a program. */
#pragma once

#include "syzencoder/base/span.h"

#include <stdbool.h>

enum line_kind {
    LINE_BLANK, /* or a comment */
    LINE_CALL,
    LINE_CALLS, /* several, as when a client has lost the line ends between them */
    LINE_OTHER,
};

/*
 * Parses the range `line` of `source`, which holds no LF. `body` is that range without surrounding
 * whitespace and, for a call, without its comment. `name` is empty unless it is a call. Of
 * several calls, both are the first's.
 */
enum line_kind line_read(const char *source, struct span line, struct span *body,
                         struct span *name);

/* On a line of several calls, moves `body` and `name` on to the next. False after the last. */
bool line_next_call(const char *source, size_t line_end, struct span *body, struct span *name);

/* Whether the line has a comment with something in the shape of a call, as in `a() # b()`. */
bool line_hides_call(const char *source, struct span line);
