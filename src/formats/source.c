/* Opens each file of a walk as a source, recognises its format, and reads its programs. */
#include "source.h"

#include "crash.h"
#include "syzencoder/syz/line.h"
#include "syzencoder/syz/program.h"

#include "syzencoder/base/memory.h"
#include "syzencoder/formats/corpus.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FIRST_LOOK      (16 * KIB)
#define LIVE_FIRST_LOOK 16 /* less than any labelled program */

/* A spreadsheet may have a title and notes above its header. */
#define MOST_LINES_ABOVE_HEADER 32

struct reader {
    struct walk *walk;
    const struct reader_lull *lull;
    struct source source;
};

static enum reader_status read_whole(struct source *source, struct error *err)
{
    size_t size;
    const char *bytes = stream_peek(&source->stream, SOURCE_MAX_SIZE + 1, &size);

    source->read = NULL;
    if (size > SOURCE_MAX_SIZE) {
        error_set(err, ERROR_TOO_LARGE,
                  "this is no corpus.db, execution log, JSON Lines or CSV, and at over %zu MiB "
                  "too large for a program",
                  SOURCE_MAX_SIZE / MIB);
        return READER_FAULT;
    }
    buffer_append(&source->text, bytes, size);
    return stream_check(&source->stream, err) ? READER_PROGRAM : READER_FAULT;
}

static enum reader_status refuse_json(struct source *source, struct error *err)
{
    source->read = NULL;
    error_set(err, ERROR_INVALID,
              "this is JSON, but not JSON Lines: put each {\"program\": ...} on a line of its own, "
              "as jq -c does");
    return READER_FAULT;
}

static enum reader_status refuse_line_ends(struct source *source, struct error *err)
{
    source->read = NULL;
    error_set(err, ERROR_INVALID, "its lines end in CR alone: save it with LF or CRLF");
    return READER_FAULT;
}

static enum reader_status refuse_table(struct source *source, struct error *err)
{
    source->read = NULL;
    error_set(err, ERROR_INVALID, "this table needs a header row, with a column named \"program\"");
    return READER_FAULT;
}

static bool starts_with(const char *text, size_t size, const char *start)
{
    return size >= strlen(start) && memcmp(text, start, strlen(start)) == 0;
}

/* The format that a line indicates, if any. The line is neither a call nor a comment. */
static source_format *format_of_line(const char *line, size_t size, bool is_first)
{
    static const char key[] = "\"program\"";

    if (is_first && ((size == 1 && (*line == '{' || *line == '[')) ||
                     starts_with(line, size, "[{") || starts_with(line, size, "[\"")))
        return refuse_json;
    if (*line == '{' &&
        (memmem(line, size, key, strlen(key)) || (is_first && memchr(line, '"', size))))
        return json_lines_read;
    return execution_log_is_header(line, size) ? execution_log_read : NULL;
}

/* A comment is no header, unless its # is the name of a column. */
static source_format *format_of_row(const char *row, size_t size, bool is_first)
{
    bool is_comment = size > 1 && row[0] == '#' && row[1] != ',' && row[1] != ';';
    enum csv_clue clue = is_comment ? CSV_CLUE_NONE : csv_table_examine(row, size, is_first);

    return clue == CSV_CLUE_HEADER       ? csv_table_read
           : clue == CSV_CLUE_NO_PROGRAM ? refuse_table
                                         : NULL;
}

/* Unless the text is `complete`, its last line may lack what would make it a call. */
static source_format *format_of_text(const struct buffer *text, bool complete)
{
    source_format *format = NULL;
    bool is_first = true;
    size_t rows_left = MOST_LINES_ABOVE_HEADER;

    for (struct span line = {0}, body, name; line.start < text->size && !format;
         line.start = line.end + 1) {
        line.end = line.start + encoding_find_line_end(ENCODING_BYTES, text->data + line.start,
                                                       text->size - line.start);
        if (line.end == text->size && !complete)
            break;

        enum line_kind kind = line_read(text->data, line, &body, &name);
        if (kind == LINE_OTHER)
            format = format_of_line(text->data + body.start, span_length(body), is_first);
        if (format && span_length(line) == text->size &&
            memchr(text->data + body.start, '\r', span_length(body)))
            return refuse_line_ends;
        rows_left = kind == LINE_CALL || kind == LINE_CALLS || rows_left == 0 ? 0 : rows_left - 1;
        if (!format && rows_left > 0)
            format = format_of_row(text->data + body.start, line.end - body.start, is_first);
        is_first &= kind == LINE_BLANK;
    }
    return format;
}

/* Without its header, a table of programs would pass for one program. */
static bool is_named_as_table(const char *path)
{
    return fnmatch("*.[ct]sv?(.gz|.xz)", path, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* A log can start with any amount of kernel output, so look ever further. */
static bool recognise_text(struct source *source, struct error *err)
{
    for (size_t size = 0; !source->read;) {
        size_t step = source->stream.lull ? 0 : size;
        const char *bytes = stream_peek(&source->stream, size + step + 1, &size);
        bool last_look = source->stream.ended || size > SOURCE_MAX_SIZE;

        if (!encoding_decode(&source->line, source->encoding, bytes, size, err))
            return false;
        source->read = format_of_text(&source->line, last_look);
        if (!source->read && last_look)
            source->read = is_named_as_table(source->path) ? refuse_table : read_whole;
    }
    return true;
}

static bool recognise(struct source *source, struct error *err)
{
    size_t size;
    const char *bytes =
        stream_peek(&source->stream, source->stream.lull ? LIVE_FIRST_LOOK : FIRST_LOOK, &size);

    /* Only its name tells an empty database from an empty program. */
    if (size == 0 && corpus_is_path(source->path))
        return stream_check(&source->stream, err);
    if (corpus_is_start(bytes, size)) {
        source->read = corpus_read;
        return true;
    }
    source->encoding = encoding_detect(bytes, size);
    return diagnose_format(bytes, size, err) && recognise_text(source, err);
}

/* A crash's log is one whatever it holds: a machine can die before it runs any program. */
static bool recognise_crash(struct source *source, struct error *err)
{
    enum crash_file kind = crash_file_at(source->path);

    if (kind == CRASH_LOG)
        source->read = execution_log_read;
    return (kind != CRASH_LOG && kind != CRASH_REPRODUCER) ||
           crash_read_title(source->path, &source->title, err);
}

/* Close the source after a failure too. */
static bool source_open(struct source *source, const char *path, const struct reader_lull *lull,
                        struct error *err)
{
    bool is_standard = strcmp(path, "-") == 0;

    source->path = is_standard ? "stdin" : path;
    source->fd =
        is_standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (source->fd < 0)
        return error_from_errno(err, "%s", source->path);
    return (stream_open(&source->stream, source->fd, lull, err) && recognise_crash(source, err) &&
            (source->read || recognise(source, err))) ||
           error_prefix(err, "%s", source->path);
}

static void forget_item(struct source *source)
{
    buffer_release(&source->text);
    buffer_release(&source->id);
    buffer_release(&source->place);
    json_decref(source->record);
    source->record = NULL;
    raw_coverage_free(source->coverage);
    source->coverage = NULL;
}

static void source_close(struct source *source)
{
    forget_item(source);
    corpus_free(source->corpus);
    csv_table_free(source->table);
    buffer_release(&source->title);
    buffer_release(&source->line);
    stream_close(&source->stream);
    *source = (struct source){0};
}

static enum reader_status source_next(struct source *source, struct reader_item *item,
                                      struct error *err)
{
    forget_item(source);

    enum reader_status status = source->read ? source->read(source, err) : READER_END;
    if (!buffer_check(&source->text, err) || !buffer_check(&source->id, err) ||
        !buffer_check(&source->place, err) ||
        !raw_coverage_of_json(&source->coverage, source->record, err))
        status = READER_FAULT;

    const char *place = source->place.data ? source->place.data : source->path;
    *item = (struct reader_item){
        .id = source->id.data ? source->id.data : place,
        .place = place,
        .source = source->path,
        .title = source->title.data,
        .text = source->text.data ? source->text.data : "",
        .size = source->text.size,
        .record = source->record,
        .coverage = source->coverage,
        .user_version = source->corpus ? &source->user_version : NULL,
    };
    if (status == READER_FAULT)
        error_prefix(err, "%s", place);
    source->programs_read += status != READER_END;
    return status;
}

enum stream_line source_read_line(struct source *source, struct error *err)
{
    enum stream_line result =
        stream_read_line(&source->stream, source->encoding, SOURCE_MAX_SIZE, &source->line, err);

    source->line_number++;
    if (result == STREAM_END || result == STREAM_FAILED)
        source->read = NULL;
    else if (result == STREAM_LINE_TOO_LONG)
        error_set(err, ERROR_TOO_LARGE, "a line is longer than %zu MiB", SOURCE_MAX_SIZE / MIB);
    return result;
}

void source_set_line(struct source *source, size_t number)
{
    buffer_printf(&source->place, "%s:%zu", source->path, number);
}

bool source_read_id(struct source *source, struct error *err)
{
    const json_t *id = json_object_get(source->record, "id");
    double real = json_real_value(id);

    /* Data frames write 1 as 1.0. */
    if (json_is_real(id) && real == trunc(real) && fabs(real) < 0x1p53) {
        if (json_object_set_new(source->record, "id", json_integer((json_int_t)real)) != 0)
            return error_no_memory(err);
        id = json_object_get(source->record, "id");
    }
    if (json_is_integer(id))
        buffer_printf(&source->id, "%" JSON_INTEGER_FORMAT, json_integer_value(id));
    else if (json_is_string(id) && strlen(json_string_value(id)) == json_string_length(id))
        buffer_puts(&source->id, json_string_value(id));
    else if (id && !json_is_null(id))
        return error_set(err, ERROR_INVALID, "\"id\" must be an integer, or a string without NUL");
    return true;
}

struct reader *reader_new(char *const *paths, size_t count, const struct walk_filter *filter,
                          struct error *err)
{
    struct reader *reader = memory_new(1, sizeof *reader, err);

    if (!reader)
        return NULL;
    reader->walk = walk_new(paths, count, filter, err);
    if (reader->walk)
        return reader;
    reader_free(reader);
    return NULL;
}

void reader_free(struct reader *reader)
{
    if (!reader)
        return;
    source_close(&reader->source);
    walk_free(reader->walk);
    free(reader);
}

bool reader_ignore(struct reader *reader, int fd, struct error *err)
{
    return walk_ignore(reader->walk, fd, err);
}

void reader_follow(struct reader *reader, const struct reader_lull *lull)
{
    reader->lull = lull;
}

enum reader_status reader_next(struct reader *reader, struct reader_item *item, struct error *err)
{
    enum reader_status status;

    while ((status = source_next(&reader->source, item, err)) == READER_END) {
        const char *path;

        source_close(&reader->source);
        *item = (struct reader_item){0};

        enum walk_status found = walk_next(reader->walk, &path, err);
        if (found == WALK_END)
            return READER_END;
        if (found == WALK_FAULT || !source_open(&reader->source, path, reader->lull, err)) {
            source_close(&reader->source);
            return READER_FAULT;
        }
    }
    return status;
}

bool reader_visit_rest(struct reader *reader, reader_visitor *visit, void *context,
                       const atomic_bool *stop, struct error *err)
{
    for (bool any = false;; any = true) {
        struct reader_item item;
        enum reader_status status = reader_next(reader, &item, err);

        /* Checked first: the signal that sets it may be why a read failed or a pipe ended. */
        if (stop && *stop)
            return error_set(err, ERROR_CANCELLED, "interrupted");
        if (status == READER_FAULT)
            return false;
        if (status == READER_END)
            return any || error_set(err, ERROR_INVALID, "the input holds no program");
        if (!visit(context, &item, err))
            return error_prefix(err, "%s", item.place);
    }
}

bool reader_visit(char *const *paths, size_t count, const struct walk_filter *filter,
                  reader_visitor *visit, void *context, const atomic_bool *stop, struct error *err)
{
    struct reader *reader = reader_new(paths, count, filter, err);
    bool ok = reader && reader_visit_rest(reader, visit, context, stop, err);

    reader_free(reader);
    return ok;
}
