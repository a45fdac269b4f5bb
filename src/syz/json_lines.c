/* One object on each line, with a "program" and perhaps an "id". */
#include "line.h"
#include "source.h"

#include "syzencoder/base/json.h"

#include <string.h>

static bool read_id(struct source *source, struct error *err)
{
    const json_t *id = json_object_get(source->record, "id");

    if (json_is_integer(id))
        buffer_printf(&source->id, "%" JSON_INTEGER_FORMAT, json_integer_value(id));
    else if (json_is_string(id) && strlen(json_string_value(id)) == json_string_length(id))
        buffer_puts(&source->id, json_string_value(id));
    else if (id && !json_is_null(id))
        return error_set(err, ERROR_INVALID, "\"id\" must be an integer, or a string without NUL");
    return true;
}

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
    /* A manager's coverage has a value in every 14 bytes. */
    static const struct json_limits limits = {.depth = 64, .values = SOURCE_MAX_SIZE / 12};

    source->record = json_parse(source->line.data, source->line.size, &limits, JSON_ALLOW_NUL, err);
    return source->record && read_id(source, err) && read_program(source, err);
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
