/* Opens each file of a walk as a source, recognises its format, and reads its programs. */
#include "source.h"

#include "syzencoder/base/memory.h"
#include "syzencoder/formats/corpus.h"
#include "syzencoder/syz/line.h"
#include "syzencoder/syz/program.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#define FIRST_LOOK 16 /* less than any JSON line with a program, so a slow pipe flows */

/* A spreadsheet may have a title and notes above its header. */
#define MOST_LINES_ABOVE_HEADER 32

struct reader {
    struct walk walk;
    const struct reader_lull *lull;
    struct manager_options manager;
    size_t announced; /* by the managers that are closed */
    struct source source;
};

static enum reader_status read_whole(struct source *source, struct error *err)
{
    struct stream *stream = &source->stream;
    size_t size;

    stream_peek(stream, STREAM_MAX_SIZE + 1, &size);
    source->read = NULL;
    if (size > STREAM_MAX_SIZE) {
        stream_refuse_size("this is no corpus.db, execution log, JSON Lines or CSV, yet it", err);
        return READER_FAULT;
    }

    /* Offsets refer to the file as it was saved. */
    const struct buffer *saved = stream->encoding ? &stream->encoded : &stream->held;
    buffer_append(&source->text, saved->data, saved->size);
    return stream_check(stream, err) ? READER_PROGRAM : READER_FAULT;
}

/* What the lines so far say of a file. */
struct clues {
    source_format *format;
    const char *refusal;
    bool past_first; /* a line that is not blank */
    size_t rows;     /* that were not a table's header */
};

#define NOT_JSON_LINES                                                                             \
    "this is JSON, but not JSON Lines: put each {\"program\": ...} on a line of its own, as jq "   \
    "-c does"
#define NO_HEADER "this table needs a header row, with a column named \"program\""

/* The line is neither a call nor a comment. */
static void examine_other(struct clues *clues, const char *line, size_t size)
{
    static const char key[] = "\"program\"";
    bool is_first = !clues->past_first;

    if (is_first && ((size == 1 && (*line == '{' || *line == '[')) ||
                     span_starts_with(line, (struct span){0, size}, "[{") ||
                     span_starts_with(line, (struct span){0, size}, "[\"")))
        clues->refusal = NOT_JSON_LINES;
    else if (*line == '{' &&
             (memmem(line, size, key, strlen(key)) || (is_first && memchr(line, '"', size))))
        clues->format = json_lines_read;
    else if (span_starts_with(line, (struct span){0, size}, PROGRAM_REPORT_HEADING))
        clues->format = read_whole;
    else if (execution_log_is_header(line, size))
        clues->format = execution_log_read;
}

static void examine_line(struct clues *clues, const char *line, size_t size, bool is_only)
{
    struct span body, name;
    enum line_kind kind = line_read(line, (struct span){0, size}, &body, &name);
    const char *row = line + body.start;

    if (kind == LINE_OTHER)
        examine_other(clues, row, span_length(body));
    if (clues->format && clues->format != read_whole && is_only &&
        memchr(row, '\r', span_length(body)))
        clues->refusal = "its lines end in CR alone: save it with LF or CRLF";
    if (kind == LINE_CALL || kind == LINE_CALLS)
        clues->rows = MOST_LINES_ABOVE_HEADER;

    /* A comment is no header, unless its # is the name of a column. */
    size -= body.start;
    if (!clues->format && ++clues->rows < MOST_LINES_ABOVE_HEADER &&
        !(size > 1 && row[0] == '#' && row[1] != ',' && row[1] != ';')) {
        enum csv_clue clue = csv_table_examine(row, size, !clues->past_first);

        if (clue == CSV_CLUE_HEADER)
            clues->format = csv_table_read;
        else if (clue == CSV_CLUE_NO_PROGRAM && !clues->refusal)
            clues->refusal = NO_HEADER;
    }
    clues->past_first |= kind != LINE_BLANK;
}

/* A log can start with any amount of kernel output, so look ever further. */
static bool recognise_text(struct source *source, struct error *err)
{
    struct clues clues = {0};
    bool is_last = false;

    for (size_t start = 0, end; !clues.format && !clues.refusal && !is_last; start = end + 1) {
        size_t size;
        const char *text = stream_peek_line(&source->stream, start, &end, &size);

        is_last = end == size || end > STREAM_MAX_SIZE;
        examine_line(&clues, text + start, end - start, start == 0 && end == size);
    }
    /* Without its header, a table of programs would pass for one program. */
    if (!clues.format && !clues.refusal &&
        fnmatch("*.[ct]sv?(.gz|.xz|.zst)", source->path, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
        clues.refusal = NO_HEADER;
    source->read = clues.format ? clues.format : read_whole;
    return !clues.refusal || error_set(err, ERROR_INVALID, "%s", clues.refusal);
}

static bool recognise(struct source *source, struct error *err)
{
    size_t size;
    const char *bytes = stream_peek(&source->stream, FIRST_LOOK, &size);

    /* Only its name tells an empty database from an empty program. */
    if (size == 0 && corpus_is_path(source->path))
        return stream_check(&source->stream, err);
    if (corpus_is_start(bytes, size)) {
        source->read = corpus_read;
        return true;
    }
    return diagnose_format(bytes, size, err) && recognise_text(source, err);
}

static bool open_file(struct source *source, const struct reader *reader, struct error *err)
{
    const struct walk *walk = &reader->walk;
    bool is_standard = strcmp(walk->path, "-") == 0, is_log = walk->crash == CRASH_LOG;
    int fd = is_standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                         : open(walk->path, O_RDONLY | O_CLOEXEC);

    source->path = is_standard ? "stdin" : walk->path;
    /* A crash's log is one whatever it holds: a machine can die before it runs any program. */
    source->read = is_log ? execution_log_read : NULL;
    return (fd >= 0 || error_from_errno(err, "cannot open")) &&
           stream_open(&source->stream, (struct feeder){fd, .lull = reader->lull}, err) &&
           (!(is_log || walk->crash == CRASH_REPRODUCER) ||
            walk_read_title(walk, &source->title, err)) &&
           (is_log || recognise(source, err));
}

/* The format of an input that is not yet open: finds its real one, and reads on with that. */
static enum reader_status read_first(struct source *source, struct error *err)
{
    const struct reader *reader = CONTAINER_OF(source, struct reader, source);
    const char *path = reader->walk.path;

    if (manager_is_address(path) ? manager_open(source, path, &reader->manager, reader->lull, err)
                                 : open_file(source, reader, err))
        return source->read ? source->read(source, err) : READER_END;
    source->read = NULL;
    return READER_FAULT;
}

void source_forget_record(struct source *source)
{
    buffer_release(&source->text);
    json_decref(source->record);
    source->record = NULL;
    raw_coverage_clear(&source->coverage);
}

void source_forget_item(struct source *source)
{
    source_forget_record(source);
    buffer_release(&source->id);
    buffer_release(&source->place);
}

static void source_close(struct source *source)
{
    source_forget_item(source);
    raw_coverage_release(&source->coverage);
    corpus_free(source->corpus);
    csv_table_free(source->table);
    buffer_release(&source->title);
    stream_close(&source->stream);
    manager_free(source->manager);
    *source = (struct source){0};
}

static enum reader_status source_next(struct source *source, struct reader_item *item,
                                      struct error *err)
{
    source_forget_item(source);

    enum reader_status status = source->read ? source->read(source, err) : READER_END;
    if (!buffer_check(&source->text, err) || !buffer_check(&source->id, err) ||
        !buffer_check(&source->place, err))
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
        .coverage = source->coverage.seen ? &source->coverage : NULL,
        .user_version = source->corpus ? &source->user_version : NULL,
    };
    if (status == READER_FAULT)
        error_prefix(err, "%s", place);
    source->programs_read += status != READER_END;
    return status;
}

void source_set_line(struct source *source, size_t number)
{
    buffer_printf(&source->place, "%s:%zu", source->path, number);
}

void source_set_key(struct source *source, const char *key, size_t size)
{
    buffer_truncate(&source->id, 0);
    buffer_truncate(&source->place, 0);
    buffer_printf(&source->id, "%.*s", (int)size, key);
    buffer_printf(&source->place, "%s:%.*s", source->path, (int)size, key);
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

    if (reader)
        reader->walk = (struct walk){paths, count, .filter = filter};
    if (reader && filter)
        reader->manager = filter->manager;
    return reader;
}

void reader_free(struct reader *reader)
{
    if (!reader)
        return;
    source_close(&reader->source);
    walk_release(&reader->walk);
    free(reader);
}

bool reader_ignore(struct reader *reader, int fd, struct error *err)
{
    return walk_ignore(&reader->walk, fd, err);
}

void reader_follow(struct reader *reader, const struct reader_lull *lull)
{
    reader->lull = lull;
}

size_t reader_announced(const struct reader *reader)
{
    return reader->announced + manager_total(reader->source.manager);
}

static bool is_program(const struct reader_item *item, struct error *err)
{
    struct program program = {0};
    bool ok = program_parse(&program, item->text, item->size, false, err) &&
              program_check(&program, item->text, err);

    program_release(&program);
    return ok;
}

/* Managers and people keep dumps, images and notes with a crash. Those are no bad programs. */
static bool is_clutter(const struct reader *reader, enum reader_status status,
                       const struct reader_item *item, struct error *err)
{
    /* A place of its own shows that it is a record among others. */
    return reader->walk.crash == CRASH_STRAY && !reader->source.place.data &&
           !reader->source.corpus && (status == READER_FAULT || !is_program(item, err)) &&
           (err->kind == ERROR_INVALID || err->kind == ERROR_TOO_LARGE);
}

enum reader_status reader_next(struct reader *reader, struct reader_item *item, struct error *err)
{
    for (;; reader->source.read = read_first) {
        enum reader_status status = source_next(&reader->source, item, err);

        if (status != READER_END && !is_clutter(reader, status, item, err))
            return status;
        reader->announced = reader_announced(reader);
        source_close(&reader->source);
        *item = (struct reader_item){0};

        enum walk_status found = walk_next(&reader->walk, err);
        if (found != WALK_FILE)
            return found == WALK_END ? READER_END : READER_FAULT;
    }
}

bool reader_visit_rest(struct reader *reader, reader_visitor *visit, void *context,
                       const atomic_bool *stop, struct error *err)
{
    if (stop)
        reader->manager.stop = stop;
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
