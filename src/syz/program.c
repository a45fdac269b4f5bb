#include "syzencoder/syz/program.h"

#include "syzencoder/syz/encoding.h"
#include "syzencoder/syz/line.h"
#include "syzencoder/syz/scanner.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A line's record is many times the size of the shortest line. */
#define MAX_LINES 1000000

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
    program->call_count += program_line_is_call(&line);
    return true;
}

/* `line` has the first of its calls. */
static bool keep_calls(struct program *program, struct program_line line, const char *source,
                       struct error *err)
{
    if (program->first_joined == 0)
        program->first_joined = line.number;
    for (struct program_line next = line;
         line_next_call(source, next.origin_end, &next.body, &next.name); line = next) {
        line.text.end = next.text.start = next.origin = next.body.start;
        line.origin_end = line.body.end;
        line.joined = true;
        if (!keep_line(program, line, source, err))
            return false;
    }
    return keep_line(program, line, source, err);
}

static bool is_one_line(const char *source, size_t size, char line_end)
{
    struct span text = trim_blanks(source, (struct span){0, size});

    return span_length(text) == 0 || !memchr(source + text.start, line_end, span_length(text));
}

static bool spells(const char *source, struct span span, const char *words)
{
    return span_length(span) == strlen(words) &&
           memcmp(source + span.start, words, strlen(words)) == 0;
}

static bool read_lines(struct program *program, const char *source, size_t size, struct error *err)
{
    char line_end = size > 0 && memchr(source, '\n', size) ? '\n' : '\r';
    enum { NO_REPORT, IN_REPRODUCER, PAST_REPRODUCER } report = NO_REPORT;

    /* Clean text is seldom longer, so this reserves its room too. */
    buffer_extend(&program->text, size + 1);
    buffer_truncate(&program->text, 0);
    buffer_append(&program->text, source, program->raw ? size : 0);

    for (size_t start = 0, number = 1; start < size; number++) {
        const char *feed = memchr(source + start, line_end, size - start);
        size_t end = feed ? (size_t)(feed - source) : size;
        struct program_line line = {.text = {start, min_size(end + 1, size)},
                                    .origin = start,
                                    .origin_end = end,
                                    .number = number};
        enum line_kind kind = line_read(source, (struct span){start, end}, &line.body, &line.name);
        bool may_be_heading = kind == LINE_OTHER && !program->raw;

        start = end + 1;
        if (may_be_heading && spells(source, line.body, PROGRAM_REPORT_HEADING)) {
            if (report != NO_REPORT)
                return error_set(err, ERROR_INVALID, "this holds several reports: give one");
            report = IN_REPRODUCER;
            buffer_truncate(&program->text, 0);
            program->line_count = program->call_count = 0;
            program->first_joined = program->first_hiding = 0;
            continue;
        }
        if (report != NO_REPORT && may_be_heading && spells(source, line.body, "C reproducer:"))
            report = PAST_REPRODUCER;
        if (report == PAST_REPRODUCER)
            continue;
        if (kind != LINE_BLANK &&
            !(kind == LINE_CALLS ? keep_calls : keep_line)(program, line, source, err))
            return false;
        if (program->first_hiding == 0 && line_hides_call(source, (struct span){line.origin, end}))
            program->first_hiding = number;
    }
    /* Among lines of one call each, a call in a comment was put there on purpose. */
    if (program->first_joined == 0 && !is_one_line(source, size, line_end))
        program->first_hiding = 0;
    return buffer_check(&program->text, err);
}

/* For each byte of `decoded`, and its end, where that character starts in the UTF-16 source. */
static bool find_utf16_offsets(struct program *program, struct error *err)
{
    const struct buffer *decoded = &program->decoded;

    if (program->source_size > UINT32_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the text is larger than 4 GiB");

    uint32_t *offsets = program->utf16_offsets =
        memory_new(decoded->size + 1, sizeof *offsets, err);
    if (!offsets)
        return false;
    for (size_t at = 0, origin = 0, next = 0; at < decoded->size;
         offsets[at++] = (uint32_t)origin) {
        if (!utf8_is_continuation(decoded->data[at])) {
            origin = next;
            next += (unsigned char)decoded->data[at] >= 0xf0 ? 4 : 2;
        }
    }
    offsets[decoded->size] = (uint32_t)program->source_size;
    return true;
}

bool program_parse(struct program *program, const char *source, size_t size, bool raw,
                   struct error *err)
{
    const char *encoding = raw ? NULL : encoding_of_mark(source, size);

    program->source_size = size;
    program->raw = raw;
    if (!encoding)
        return read_lines(program, source, size, err);
    return encoding_decode(&program->decoded, encoding, source, size, true, &(size_t){0}, err) &&
           find_utf16_offsets(program, err) &&
           read_lines(program, program->decoded.data, program->decoded.size, err);
}

void program_release(struct program *program)
{
    free(program->utf16_offsets);
    buffer_release(&program->decoded);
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

/* The bytes of the source that one byte of the text stands for. */
static struct span origin_of_byte(const struct program *program, size_t offset)
{
    const struct program_line *line =
        bsearch(&offset, program->lines, program->line_count, sizeof *line, compare_to_line);

    assert(line);
    if (offset == line->body.end)
        return (struct span){line->origin_end, line->origin_end + !line->joined};

    size_t origin = line->origin + offset - line->text.start;
    return (struct span){origin, origin + 1};
}

/* Widens a range of the decoded text to whole characters, and finds those in the source. */
static struct span utf16_span(const struct program *program, struct span span)
{
    const uint32_t *offsets = program->utf16_offsets;

    while (span.start < span.end && span.end < program->decoded.size &&
           offsets[span.end] == offsets[span.end - 1])
        span.end++;
    return (struct span){offsets[span.start], offsets[span.end]};
}

struct span program_source_span(const struct program *program, struct span span)
{
    if (program->raw || span.end == 0)
        return span;

    size_t size = program->utf16_offsets ? program->decoded.size : program->source_size;
    size_t end = min_size(origin_of_byte(program, span.end - 1).end, size);
    struct span found = {span.start < span.end ? origin_of_byte(program, span.start).start : end,
                         end};
    return program->utf16_offsets ? utf16_span(program, found) : found;
}
