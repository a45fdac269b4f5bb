/* One object on each line, with a "program" and perhaps an "id". */
#include "source.h"
#include "syzencoder/syz/line.h"

#include "syzencoder/base/json.h"

static bool read_program(struct source *source, struct error *err)
{
    const json_t *program = json_object_get(source->record, "program");

    if (!json_is_string(program))
        return error_set(err, ERROR_INVALID, "expected an object whose \"program\" is a string");
    buffer_append(&source->text, json_string_value(program), json_string_length(program));
    return true;
}

static bool read_record(struct source *source, struct error *err)
{
    static const struct json_limits limits = {.depth = 64, .values = SOURCE_MAX_VALUES};

    source->record = json_parse(source->line.data, source->line.size, &limits, JSON_ALLOW_NUL, err);
    return source->record && source_read_id(source, err) && read_program(source, err);
}

static bool is_blank(const struct buffer *line)
{
    struct span body, name;

    return line_read(line->data, (struct span){0, line->size}, &body, &name) == LINE_BLANK;
}

enum reader_status json_lines_read(struct source *source, struct error *err)
{
    enum stream_line result;

    do
        result = source_read_line(source, err);
    while (result == STREAM_LINE && is_blank(&source->line));
    if (result == STREAM_END)
        return READER_END;
    source_set_line(source, source->line_number);
    return result == STREAM_LINE && read_record(source, err) ? READER_PROGRAM : READER_FAULT;
}
