/* What the grammars of a line and of its arguments share. */
#pragma once

#include "syzencoder/base/span.h"

#include <stdbool.h>
#include <string.h>

/* The unread part of one line of the source. */
struct scanner {
    const char *source;
    size_t at;
    size_t end;
};

static inline bool is_blank(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static inline struct span trim_blanks(const char *text, struct span span)
{
    while (span.start < span.end && is_blank(text[span.start]))
        span.start++;
    while (span.start < span.end && is_blank(text[span.end - 1]))
        span.end--;
    return span;
}

static inline bool is_name_character(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '$';
}

static inline bool next_is(const struct scanner *line, char c)
{
    return line->at < line->end && line->source[line->at] == c;
}

static inline void skip_blanks(struct scanner *line)
{
    size_t at = line->at;

    while (at < line->end && is_blank(line->source[at]))
        at++;
    line->at = at;
}

static inline struct span read_name(struct scanner *line)
{
    struct span name = {line->at, line->at};

    while (name.end < line->end && is_name_character(line->source[name.end]))
        name.end++;
    line->at = name.end;
    skip_blanks(line);
    return name;
}
