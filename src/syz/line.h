/* The grammar of one line of a program. */
#pragma once

#include "syzencoder/base/span.h"

enum line_kind {
    LINE_BLANK, /* or a comment */
    LINE_CALL,
    LINE_OTHER,
};

/*
 * Parses the range `line` of `source`, which holds no LF. `body` is that range without surrounding
 * whitespace and, for a call, without its comment. `name` is empty unless it is a call.
 */
enum line_kind line_read(const char *source, struct span line, struct span *body,
                         struct span *name);
