/*
 * One object on each line, with a "program". A line is streamed through yajl, so it may be of any
 * length: coverage goes to a list, a few members are kept, and the rest is only checked.
 */
#include "source.h"

#include "syzencoder/base/json.h"
#include "syzencoder/base/utf8.h"
#include "syzencoder/formats/json_parser.h"
#include "syzencoder/syz/line.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum { DEEPEST = 64, KEPT_VALUE_COST = 16 };

static const char *const kept_members[] = {"program", "id", "label", "call_labels", "weight"};

enum member { MEMBER_IGNORED, MEMBER_COVERAGE, MEMBER_PROGRAM, MEMBER_KEPT };

/* One line, as it is being parsed. */
struct line_parser {
    struct source *source;
    struct error *err;
    size_t depth, tokens, kept_bytes;
    enum member member; /* of the record, which the tokens belong to */
    size_t kept;        /* its index, if it is a kept one */
    unsigned seen;      /* a bit for each of those */
    bool has_program;
    bool is_malformed;
};

/* An integer past 63 bits stays whole, as a string. `text` is followed by some other character. */
static json_t *number_of(const char *text, size_t size)
{
    char *end;

    errno = 0;

    long long whole = strtoll(text, &end, 10);
    if (end == text + size)
        return errno == 0 ? json_integer(whole) : json_stringn(text, size);

    double real = strtod(text, NULL);
    return isfinite(real) ? json_real(real) : json_stringn(text, size);
}

static json_t *value_of(enum json_token token, const char *text, size_t size)
{
    switch (token) {
    case TOKEN_NULL:
        return json_null();
    case TOKEN_BOOLEAN:
        return json_boolean(*text == 't');
    case TOKEN_NUMBER:
        return number_of(text, size);
    case TOKEN_STRING:
        return json_lossy_string(text, size);
    default:
        return token == TOKEN_LIST ? json_array() : json_object();
    }
}

/* Keeps a member and, of a list, its elements. What lies deeper is never valid there. */
static bool keep(struct line_parser *p, enum json_token token, const char *text, size_t size)
{
    const char *key = kept_members[p->kept];
    json_t *record = p->source->record, *list = json_object_get(record, key);

    p->kept_bytes += p->member == MEMBER_KEPT ? size + KEPT_VALUE_COST : 0;
    if (max_size(p->kept_bytes, size) > STREAM_MAX_SIZE)
        return error_set(p->err, ERROR_TOO_LARGE, "\"%s\" is larger than %zu MiB", key,
                         STREAM_MAX_SIZE / MIB);
    if (p->member == MEMBER_PROGRAM) {
        p->has_program = p->depth == 1 && token == TOKEN_STRING;
        buffer_append(&p->source->text, text, p->has_program ? size : 0);
        return true;
    }
    if (p->depth > 2 || (p->depth == 2 && !json_is_array(list)))
        return true;

    json_t *value = value_of(token, text, size);
    return (list ? json_array_append_new(list, value) : json_object_set_new(record, key, value)) ==
               0 ||
           error_no_memory(p->err);
}

static int on_value(struct line_parser *p, enum json_token token, const char *text, size_t size)
{
    p->tokens++;
    if (p->member == MEMBER_COVERAGE)
        raw_coverage_value(&p->source->coverage, token, text, size);
    else if (p->member != MEMBER_IGNORED && !keep(p, token, text, size))
        return false;
    p->depth += token >= TOKEN_OBJECT;
    return p->depth <= DEEPEST ||
           error_set(p->err, ERROR_TOO_LARGE, "the JSON is nested more than %d deep", DEEPEST);
}

static int on_key(void *context, const unsigned char *key, size_t size)
{
    struct line_parser *p = context;

    if (p->depth > 1) {
        if (p->member == MEMBER_COVERAGE)
            raw_coverage_key(&p->source->coverage, (const char *)key, size);
        return true;
    }
    p->member = raw_coverage_start(&p->source->coverage, (const char *)key, size) ? MEMBER_COVERAGE
                                                                                  : MEMBER_IGNORED;
    for (size_t i = 0; i < COUNT_OF(kept_members); i++) {
        if (strlen(kept_members[i]) != size || memcmp(kept_members[i], key, size) != 0)
            continue;
        if (p->seen & 1U << i)
            return error_set(p->err, ERROR_INVALID, "\"%s\" comes twice", kept_members[i]);
        p->seen |= 1U << i;
        p->kept = i;
        p->member = i == 0 ? MEMBER_PROGRAM : MEMBER_KEPT;
    }
    return true;
}

static int on_close(void *context)
{
    struct line_parser *p = context;

    if (--p->depth > 0 && p->member == MEMBER_COVERAGE)
        raw_coverage_close(&p->source->coverage);
    return true;
}

static int on_null(void *p)
{
    return on_value(p, TOKEN_NULL, "", 0);
}

static int on_boolean(void *p, int value)
{
    return on_value(p, TOKEN_BOOLEAN, value ? "t" : "f", 1);
}

static int on_number(void *p, const char *text, size_t size)
{
    return on_value(p, TOKEN_NUMBER, text, size);
}

static int on_string(void *p, const unsigned char *text, size_t size)
{
    return on_value(p, TOKEN_STRING, (const char *)text, size);
}

static int on_object(void *p)
{
    return on_value(p, TOKEN_OBJECT, "", 0);
}

static int on_list(void *p)
{
    return on_value(p, TOKEN_LIST, "", 0);
}

/* NULL ends the line. `*column` counts what has been read of it. */
static bool feed(struct line_parser *p, struct json_parser *json, const char *text, size_t size,
                 size_t *column)
{
    enum json_progress progress = json_parser_feed(json, text, size, p->err);

    if (text && progress != JSON_NO_MEMORY)
        *column += yajl_get_bytes_consumed(json->yajl);
    p->is_malformed = progress == JSON_MALFORMED;
    if (p->is_malformed)
        error_prefix(p->err, "invalid JSON at column %zu", *column);
    return progress == JSON_GOES_ON;
}

static bool parse_parts(struct line_parser *p, struct json_parser *json, size_t start)
{
    struct stream *stream = &p->source->stream;
    const struct buffer *line = &stream->line;

    for (size_t column = 0;; start = 0) {
        size_t tokens = p->tokens;

        if (!feed(p, json, line->data + start, line->size - start, &column))
            return false;
        if (!stream->is_within_line)
            return feed(p, json, NULL, 0, &column);
        /* yajl holds a value until it ends. */
        if (p->tokens == tokens)
            return stream_refuse_size("a value", p->err);
        if (stream_read_part(stream, p->err) == STREAM_FAILED)
            return false;
    }
}

static bool parse(struct line_parser *p, struct source *source, size_t start, struct error *err)
{
    static const yajl_callbacks callbacks = {on_null,   on_boolean, NULL,      NULL,
                                             on_number, on_string,  on_object, on_key,
                                             on_close,  on_list,    on_close};
    struct json_parser json = {&callbacks, .context = p};

    *p = (struct line_parser){source, .err = err};
    source_forget_record(source);
    source->record = json_object();

    bool ok = source->record ? parse_parts(p, &json, start) : error_no_memory(err);
    json_parser_release(&json);
    return ok;
}

/* Python writes NaN and Infinity, which JSON lacks. Makes them null, and says if there were any. */
static bool null_non_finite(struct buffer *line, struct error *err)
{
    struct buffer mended = {0};
    size_t copied = 0;
    bool in_string = false;

    for (size_t at = 0; at < line->size; at++) {
        const char *rest = line->data + at, *word = rest + (*rest == '-');
        const char *odd = *word == 'N' ? "NaN" : "Infinity";

        if (!in_string && strncmp(word, odd, strlen(odd)) == 0) {
            buffer_append(&mended, line->data + copied, at - copied);
            buffer_puts(&mended, "null");
            copied = (size_t)(word - line->data) + strlen(odd);
            at = copied - 1;
        }
        in_string ^= *rest == '"';
        at += *rest == '\\';
    }
    buffer_append(&mended, line->data + copied, line->size - copied);
    if (!buffer_check(&mended, err))
        copied = 0;
    buffer_release(copied > 0 ? line : &mended);
    if (copied > 0)
        *line = mended;
    return copied > 0;
}

enum reader_status json_lines_read(struct source *source, struct error *err)
{
    struct buffer *line = &source->stream.line;
    struct line_parser p;
    struct span body, name;
    enum stream_line part;

    do {
        part = stream_read_part(&source->stream, err);
    } while (part == STREAM_LINE &&
             line_read(line->data, (struct span){0, line->size}, &body, &name) == LINE_BLANK);
    if (part == STREAM_END)
        return READER_END;
    source_set_line(source, source->stream.line_number);
    if (part == STREAM_FAILED)
        return READER_FAULT;

    bool is_whole = part == STREAM_LINE;
    size_t start = utf8_mark_size(line->data, line->size);
    bool ok =
        parse(&p, source, start, err) ||
        (p.is_malformed && is_whole && null_non_finite(line, err) && parse(&p, source, start, err));

    while (source->stream.is_within_line)
        stream_read_part(&source->stream, err);
    if (!ok)
        source_forget_record(source);
    if (!ok || !source_read_id(source, err))
        return READER_FAULT;
    if (p.has_program)
        return READER_PROGRAM;
    /* It may be a saved result, which the caller can read. */
    buffer_append(&source->text, line->data + start, is_whole ? line->size - start : 0);
    error_set(err, ERROR_INVALID, "expected an object whose \"program\" is a string");
    return READER_FAULT;
}
