#include "syzencoder/syz/program.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A line's record is many times the size of the shortest line. */
#define MAX_LINES 1000000

/* The unread part of one line of the source. */
struct scanner {
    const char *source;
    size_t at;
    size_t end;
};

static bool is_blank(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool is_name_character(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '$';
}

static bool next_is(const struct scanner *line, char c)
{
    return line->at < line->end && line->source[line->at] == c;
}

static void skip_blanks(struct scanner *line)
{
    while (line->at < line->end && is_blank(line->source[line->at]))
        line->at++;
}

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

static struct span read_name(struct scanner *line)
{
    struct span name = {line->at, line->at};

    while (name.end < line->end && is_name_character(line->source[name.end]))
        name.end++;
    line->at = name.end;
    skip_blanks(line);
    return name;
}

/* Goes from after an opening quote to after the closing one, or to the end of the line. */
static void skip_string(struct scanner *line, char quote)
{
    while (line->at < line->end) {
        char c = line->source[line->at++];

        if (c == quote)
            return;
        if (c == '\\' && line->at < line->end)
            line->at++;
    }
}

/* Reads "(...)" and the blanks after it. `end` is where the closing parenthesis ends. */
static bool read_parentheses(struct scanner *line, size_t *end)
{
    if (!next_is(line, '('))
        return false;
    for (size_t depth = 0; !only_comment_remains(line);) {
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

/* Reads `[RESULT =] NAME(ARGUMENTS) [(PROPERTIES)] [# COMMENT]`. `end` excludes the comment. */
static bool read_call(struct scanner line, struct span *name, size_t *end)
{
    *name = read_name(&line);
    if (span_length(*name) > 0 && next_is(&line, '=')) {
        line.at++;
        skip_blanks(&line);
        *name = read_name(&line);
    }
    return span_length(*name) > 0 && !is_c_keyword(line.source + name->start, span_length(*name)) &&
           read_parentheses(&line, end) && (!next_is(&line, '(') || read_parentheses(&line, end)) &&
           only_comment_remains(&line);
}

/* Finds the body and name, in the source. A line that is no call keeps any '#' and what follows. */
static bool find_body(struct program_line *found, struct scanner line)
{
    skip_indentation(&line);
    if (only_comment_remains(&line))
        return false;
    found->body.start = line.at;
    if (read_call(line, &found->name, &found->body.end))
        return true;
    while (is_blank(line.source[line.end - 1]))
        line.end--;
    found->body.end = line.end;
    found->name = (struct span){line.at, line.at};
    return true;
}

/* Appends the line's body to the text, and moves its ranges from the source to there. */
static void copy_clean(struct buffer *text, struct program_line *line, const char *source)
{
    size_t removed = line->body.start - text->size;

    line->origin = line->body.start;
    buffer_append(text, source + line->origin, span_length(line->body));
    buffer_puts(text, "\n");
    line->body = (struct span){line->body.start - removed, line->body.end - removed};
    line->name = (struct span){line->name.start - removed, line->name.end - removed};
    line->text = (struct span){line->body.start, line->body.end + 1};
}

static bool keep_line(struct program *program, struct program_line line, const char *source,
                      struct error *err)
{
    if (program->line_count == MAX_LINES)
        return error_set(err, ERROR_TOO_LARGE, "the program has more than %d lines", MAX_LINES);

    struct program_line *lines = memory_grow(program->lines, &program->line_capacity,
                                             program->line_count + 1, sizeof *lines, err);
    if (!lines)
        return false;
    if (!program->raw)
        copy_clean(&program->text, &line, source);
    program->lines = lines;
    program->lines[program->line_count++] = line;
    program->call_count += span_length(line.name) > 0;
    return true;
}

bool program_parse(struct program *program, const char *source, size_t size, bool raw,
                   struct error *err)
{
    program->source_size = size;
    program->raw = raw;
    buffer_append(&program->text, source, raw ? size : 0);

    for (size_t start = 0, number = 1; start < size; number++) {
        const char *feed = memchr(source + start, '\n', size - start);
        size_t end = feed ? (size_t)(feed - source) : size;
        struct program_line line = {.text = {start, min_size(end + 1, size)},
                                    .origin = start,
                                    .origin_end = end,
                                    .number = number};

        if (find_body(&line, (struct scanner){source, start, end}) &&
            !keep_line(program, line, source, err))
            return false;
        start = end + 1;
    }
    return buffer_check(&program->text, err);
}

void program_release(struct program *program)
{
    buffer_release(&program->text);
    free(program->lines);
    *program = (struct program){0};
}

static int compare_to_line(const void *key, const void *element)
{
    size_t offset = *(const size_t *)key;
    const struct program_line *line = element;

    return offset < line->text.start ? -1 : offset >= line->text.end;
}

static size_t origin_of_byte(const struct program *program, size_t offset)
{
    const struct program_line *line =
        bsearch(&offset, program->lines, program->line_count, sizeof *line, compare_to_line);

    assert(line);
    return offset == line->body.end ? line->origin_end : line->origin + offset - line->text.start;
}

struct span program_source_span(const struct program *program, struct span span)
{
    if (program->raw || span.end == 0)
        return span;

    size_t end = min_size(origin_of_byte(program, span.end - 1) + 1, program->source_size);
    return (struct span){span.start < span.end ? origin_of_byte(program, span.start) : end, end};
}
