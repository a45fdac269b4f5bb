/* What a fuzzer ran before a crash: a header and calls for each program, among kernel messages. */
#include "line.h"
#include "source.h"

#include <string.h>

#define HEADER        "executing program "
#define PROGRAMS_PART "last executing test programs"
#define CONSOLE_PART  "kernel console output"

/* The program that is being gathered. */
struct log_entry {
    size_t first_line; /* its header or, lacking one, its first call */
    bool in_console;
    bool too_large;
};

bool execution_log_is_header(const char *line, size_t size)
{
    return memmem(line, size, HEADER, strlen(HEADER)) != NULL;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void add_call(struct source *source, struct log_entry *entry, struct span call)
{
    if (entry->first_line == 0)
        entry->first_line = source->line_number;
    entry->too_large |= source->text.size + span_length(call) >= SOURCE_MAX_SIZE;
    if (!entry->too_large) {
        buffer_append(&source->text, source->line.data + call.start, span_length(call));
        buffer_puts(&source->text, "\n");
    }
}

static bool has_call(const struct source *source, const struct log_entry *entry)
{
    return source->text.size > 0 || entry->too_large;
}

/* Returns whether the line ends the program. */
static bool take_line(struct source *source, struct log_entry *entry)
{
    struct span body, name;
    enum line_kind kind =
        line_read(source->line.data, (struct span){0, source->line.size}, &body, &name);
    const char *text = source->line.data + body.start;

    /* Logs that were joined together have programs again after a console part. */
    entry->in_console =
        entry->in_console ? !starts_with(text, PROGRAMS_PART) : starts_with(text, CONSOLE_PART);
    if (entry->in_console)
        return false;
    if (kind == LINE_CALL)
        add_call(source, entry, body);
    if (kind != LINE_OTHER || !execution_log_is_header(text, span_length(body)))
        return false;
    source->header_number = source->line_number;
    if (!has_call(source, entry))
        entry->first_line = source->line_number;
    return has_call(source, entry);
}

static enum reader_status end_log(const struct source *source, struct error *err)
{
    if (source->programs_read > 0 || source->title.data)
        return READER_END;
    error_set(err, ERROR_INVALID, "this is an execution log or a kernel report without a program");
    return READER_FAULT;
}

enum reader_status execution_log_read(struct source *source, struct error *err)
{
    struct log_entry entry = {.first_line = source->header_number};
    enum stream_line result;

    do {
        result = source_read_line(source, err);
        entry.too_large |= result == STREAM_LINE_TOO_LONG && !entry.in_console;
    } while (result == STREAM_LINE_TOO_LONG ||
             (result == STREAM_LINE && !take_line(source, &entry)));

    if (result == STREAM_END && !has_call(source, &entry))
        return end_log(source, err);
    source_set_line(source, entry.first_line ? entry.first_line : source->line_number);
    if (entry.too_large)
        error_set(err, ERROR_TOO_LARGE, "the program is larger than %zu MiB",
                  SOURCE_MAX_SIZE / MIB);
    return result == STREAM_FAILED || entry.too_large ? READER_FAULT : READER_PROGRAM;
}
