/* What a fuzzer ran before a crash: a header and calls for each program, among kernel messages. */
#include "source.h"

#include "syzencoder/syz/arguments.h"
#include "syzencoder/syz/line.h"

#include <ctype.h>
#include <stdlib.h>

#define HEADER        "executing program"
#define PROGRAMS_PART "last executing test programs"
#define CONSOLE_PART  "kernel console output"

/* The program that is being gathered. */
struct log_entry {
    struct log_header header;
    size_t first_line; /* its header or, lacking one, its first call */
    size_t calls;
    bool in_console;
    bool too_large;
};

/* A manager numbers each program, and syz-execprog -output does not. */
bool execution_log_is_header(const char *line, size_t size)
{
    return memmem(line, size, HEADER " ", strlen(HEADER) + 1) ||
           memmem(line, size, HEADER ":", strlen(HEADER) + 1);
}

static bool read_number_after(const char *line, const char *key, size_t *number)
{
    const char *found = strstr(line, key);

    if (!found || !isdigit((unsigned char)found[strlen(key)]))
        return false;
    *number = strtoul(found + strlen(key), NULL, 10);
    return true;
}

/* Older logs give an injected fault here, counting from 0, and not as a property of its call. */
static struct log_header read_header(const struct source *source)
{
    struct log_header header = {.line_number = source->stream.line_number};

    if (read_number_after(source->stream.line.data, "fault-call:", &header.fault_call) &&
        read_number_after(source->stream.line.data, "fault-nth:", &header.fail_nth))
        header.fail_nth++;
    return header;
}

/* Go's tracebacks have panic(0x8a3c40, 0xc000010000), and the kernel's macros WARN_ON(1). */
static bool is_call_name(const char *name, size_t size)
{
    bool has_lower = false;

    for (size_t i = 0; i < size; i++)
        has_lower |= islower((unsigned char)name[i]) != 0;
    return has_lower && !(size == strlen("panic") && starts_with(name, "panic"));
}

/* The grammar takes any word for a resource, but a fuzzer numbers them. */
static bool is_foreign(const struct argument *argument, const char *text)
{
    const char *name = text + argument->name.start;

    return argument->kind == ARGUMENT_OPAQUE ||
           (argument->kind == ARGUMENT_RESOURCE &&
            !(name[0] == 'r' && isdigit((unsigned char)name[1])));
}

/* An executor prints rmdir(./0). A pointer marks a real call, even in a syntax that we lack. */
static bool has_real_arguments(const struct arguments *arguments)
{
    argument_for_each (argument, arguments->calls->arguments) {
        if (is_foreign(argument, arguments->text))
            return strstr(arguments->text, "&(0x") != NULL;
    }
    return true;
}

/* `call` is all of `text`, but for its line end. */
static void append_call(struct buffer *out, const char *text, const struct call *call,
                        size_t fail_nth)
{
    struct span properties = call->properties;

    buffer_append(out, text, call->text.end);
    if (fail_nth > 0 && span_length(properties) == 0) {
        buffer_printf(out, " (fail_nth: %zu)", fail_nth);
    } else if (fail_nth > 0 && !out->failed && !strstr(text + properties.start, "fail_nth")) {
        buffer_truncate(out, out->size - strlen(")"));
        buffer_printf(out, ", fail_nth: %zu)", fail_nth);
    }
    buffer_puts(out, "\n");
}

static void count_call(const struct source *source, struct log_entry *entry, size_t size)
{
    if (entry->first_line == 0)
        entry->first_line = source->stream.line_number;
    entry->too_large |= source->text.size + size >= STREAM_MAX_SIZE;
    entry->calls++;
}

/* Takes a line in the shape of a call, unless it is other output that only looks like one. */
static void add_call(struct source *source, struct log_entry *entry, struct span body)
{
    struct program line = {0};
    struct arguments arguments = {0};
    struct error err;
    size_t fail_nth = entry->calls == entry->header.fault_call ? entry->header.fail_nth : 0;

    if (!program_parse(&line, source->stream.line.data + body.start, span_length(body), false,
                       &err) ||
        !arguments_parse(&arguments, &line, &err)) {
        source->text.failed |= err.kind == ERROR_MEMORY;
        count_call(source, entry, STREAM_MAX_SIZE);
    } else if (arguments.call_count == 1 && line.line_count == 1 &&
               has_real_arguments(&arguments)) {
        count_call(source, entry, line.text.size);
        if (!entry->too_large)
            append_call(&source->text, line.text.data, arguments.calls, fail_nth);
    }
    arguments_release(&arguments);
    program_release(&line);
}

static bool has_call(const struct log_entry *entry)
{
    return entry->calls > 0 || entry->too_large;
}

/* Returns whether the line ends the program. */
static bool take_line(struct source *source, struct log_entry *entry)
{
    struct span body, name;
    enum line_kind kind = line_read(source->stream.line.data,
                                    (struct span){0, source->stream.line.size}, &body, &name);
    const char *text = source->stream.line.data + body.start;

    /* Logs that were joined together have programs again after a console part. */
    entry->in_console =
        entry->in_console ? !starts_with(text, PROGRAMS_PART) : starts_with(text, CONSOLE_PART);
    if (entry->in_console)
        return false;
    if (kind == LINE_CALL && is_call_name(source->stream.line.data + name.start, span_length(name)))
        add_call(source, entry, body);
    if (kind != LINE_OTHER || !execution_log_is_header(text, span_length(body)))
        return false;
    source->header = read_header(source);
    if (!has_call(entry)) {
        entry->header = source->header;
        entry->first_line = source->stream.line_number;
    }
    return has_call(entry);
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
    struct log_entry entry = {source->header, .first_line = source->header.line_number};
    enum stream_line result;

    do {
        result = stream_read_line(&source->stream, err);
        entry.too_large |= result == STREAM_PART_OF_LINE && !entry.in_console;
    } while (result == STREAM_PART_OF_LINE ||
             (result == STREAM_LINE && !take_line(source, &entry)));

    if (result == STREAM_END && !has_call(&entry))
        return end_log(source, err);
    source_set_line(source, entry.first_line ? entry.first_line : source->stream.line_number);
    if (entry.too_large)
        stream_refuse_size("the program", err);
    return result == STREAM_FAILED || entry.too_large ? READER_FAULT : READER_PROGRAM;
}
