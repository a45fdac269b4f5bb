#include "syzencoder/syz/line.h"

#include "syzencoder/syz/scanner.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/utf8.h"

#include <string.h>

/* Files that were joined together can have a byte-order mark on any line. */
static void skip_indentation(struct scanner *line)
{
    size_t mark;

    do {
        skip_blanks(line);
        mark = utf8_mark_size(line->source + line->at, line->end - line->at);
        line->at += mark;
    } while (mark > 0);
}

static bool only_comment_remains(const struct scanner *line)
{
    return line->at == line->end || next_is(line, '#');
}

/* Goes from after an opening quote to after the closing one, or to the end of the line. */
static void skip_string(struct scanner *line, char quote)
{
    const char *source = line->source, *found;

    for (size_t start = line->at;
         (found = memchr(source + line->at, quote, line->end - line->at));) {
        size_t before = line->at = (size_t)(found - source);

        while (before > start && source[before - 1] == '\\')
            before--;
        /* An odd run of backslashes escapes it. */
        if ((line->at++ - before) % 2 == 0)
            return;
    }
    line->at = line->end;
}

/* Most of a call is here, so this loop is kept tight. It stops at a quote, a parenthesis or a #. */
static void skip_plain_text(struct scanner *line)
{
    static const bool stops[256] = {
        ['\''] = true, ['"'] = true, ['('] = true, [')'] = true, ['#'] = true};
    size_t at = line->at;

    while (at < line->end && !stops[(unsigned char)line->source[at]])
        at++;
    line->at = at;
}

/* Reads "(...)" and the blanks after it. `end` is where the closing parenthesis ends. */
static bool read_parentheses(struct scanner *line, size_t *end)
{
    if (!next_is(line, '('))
        return false;
    for (size_t depth = 0; !only_comment_remains(line); skip_plain_text(line)) {
        char c = line->source[line->at++];

        if (c == '\'' || c == '"') {
            skip_string(line, c);
        } else if (c == '(') {
            depth++;
        } else if (c == ')' && --depth == 0) {
            *end = line->at;
            skip_blanks(line);
            return true;
        }
    }
    return false;
}

/* `if (x)` has the shape of a call, and would make a C reproducer pass for a program. */
static bool is_c_keyword(const char *name, size_t size)
{
    static const char *const keywords[] = {"if", "for", "while", "switch"};

    for (size_t i = 0; i < COUNT_OF(keywords); i++) {
        if (strlen(keywords[i]) == size && memcmp(name, keywords[i], size) == 0)
            return true;
    }
    return false;
}

/* Reads `[RESULT =] NAME(ARGUMENTS) [(PROPERTIES)]`, and the blanks after its `end`. */
static bool read_call(struct scanner *line, struct span *name, size_t *end)
{
    *name = read_name(line);
    if (span_length(*name) > 0 && next_is(line, '=')) {
        line->at++;
        skip_blanks(line);
        *name = read_name(line);
    }
    return span_length(*name) > 0 &&
           !is_c_keyword(line->source + name->start, span_length(*name)) &&
           read_parentheses(line, end) && (!next_is(line, '(') || read_parentheses(line, end));
}

static bool only_calls_remain(struct scanner line)
{
    struct span name;
    size_t end;

    while (!only_comment_remains(&line)) {
        if (!read_call(&line, &name, &end))
            return false;
    }
    return true;
}

enum line_kind line_read(const char *source, struct span line, struct span *body, struct span *name)
{
    struct scanner rest = {source, line.start, line.end};

    skip_indentation(&rest);
    *body = *name = (struct span){rest.at, rest.at};
    if (only_comment_remains(&rest))
        return LINE_BLANK;
    if (read_call(&rest, name, &body->end) && only_calls_remain(rest))
        return only_comment_remains(&rest) ? LINE_CALL : LINE_CALLS;
    while (is_blank(source[line.end - 1]))
        line.end--;
    body->end = line.end;
    *name = (struct span){body->start, body->start};
    return LINE_OTHER;
}

bool line_next_call(const char *source, size_t line_end, struct span *body, struct span *name)
{
    struct scanner rest = {source, body->end, line_end};

    skip_blanks(&rest);
    body->start = rest.at;
    return read_call(&rest, name, &body->end);
}

bool line_hides_call(const char *source, struct span line)
{
    struct scanner rest = {source, line.start, line.end};
    struct span name;
    size_t end;

    if (!memchr(source + line.start, '#', span_length(line)))
        return false;
    skip_indentation(&rest);
    while (!only_comment_remains(&rest)) {
        if (!read_call(&rest, &name, &end))
            return false;
    }
    for (size_t at = rest.at + 1; at < line.end; at++) {
        if (source[at] == '(' && is_name_character(source[at - 1]))
            return memchr(source + at, ')', line.end - at) != NULL;
    }
    return false;
}
