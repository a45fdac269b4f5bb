#include "syzencoder/results/line.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/floats.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"

#include <nettle/base64.h>
#include <stdlib.h>
#include <string.h>

/* Indexed by enum line_member. */
static const char *const members[] = {"id",          "source",    "title",
                                      "token_count", "truncated", "embedding"};

static void write_name(struct buffer *out, const char *start, const char *prefix, const char *name)
{
    buffer_puts(out, start);
    buffer_puts(out, prefix);
    buffer_puts(out, name);
    buffer_puts(out, "\":");
}

void origin_write(struct buffer *out, const char *id_name, const char *prefix,
                  const struct origin *origin)
{
    write_name(out, "\"", "", id_name);
    if (origin->numbered)
        buffer_puts(out, origin->id);
    else
        json_write_string(out, origin->id, strlen(origin->id));
    write_name(out, ",\"", prefix, members[LINE_SOURCE]);
    json_write_string(out, origin->source, strlen(origin->source));
    if (origin->title) {
        write_name(out, ",\"", prefix, members[LINE_TITLE]);
        json_write_string(out, origin->title, strlen(origin->title));
    }
}

/* An id such as PATH:LINE depends on how the path was spelt. */
static const char *id_within_file(const struct origin *origin)
{
    size_t length = strlen(origin->source);
    bool has_path = strncmp(origin->id, origin->source, length) == 0 &&
                    (origin->id[length] == ':' || origin->id[length] == '\0');

    return origin->id + (has_path ? length : 0);
}

bool origin_is_same(const struct origin *a, const struct origin *b)
{
    struct stat first, second;

    return a->numbered == b->numbered && strcmp(id_within_file(a), id_within_file(b)) == 0 &&
           (strcmp(a->source, b->source) == 0 ||
            (stat(a->source, &first) == 0 && stat(b->source, &second) == 0 &&
             file_is_same(&first, &second)));
}

static int on_key(void *context, const unsigned char *key, size_t size)
{
    struct saved_line *line = context;
    size_t i = 0;

    if (line->depth > 1)
        return line->member != LINE_EMBEDDING;
    while (i < COUNT_OF(members) && ((char)*key != *members[i] || size != strlen(members[i]) ||
                                     memcmp(key, members[i], size) != 0))
        i++;
    line->member = i;
    return line->whole || i <= LINE_TITLE;
}

static int on_string(void *context, const unsigned char *text, size_t size)
{
    struct saved_line *line = context;

    if (line->member <= LINE_TITLE && line->depth == 1) {
        buffer_append(&line->strings[line->member], text, size);
        buffer_append(&line->strings[line->member], "", 1);
        line->origin_end = yajl_get_bytes_consumed(line->parser.yajl);
    }
    if (line->member != LINE_EMBEDDING)
        return true;

    struct base64_decode_ctx decoder;
    size_t decoded = BASE64_DECODE_LENGTH(size);
    uint8_t *room = (uint8_t *)buffer_extend(&line->vector, decoded);

    base64_decode_init(&decoder);
    if (!room || line->depth > 1 ||
        !base64_decode_update(&decoder, &decoded, room, size, (const char *)text))
        return false;
    buffer_truncate(&line->vector, decoded);
    return decoded % sizeof(float) == 0;
}

static int on_number(void *context, const char *digits, size_t size)
{
    struct saved_line *line = context;
    char number[64] = {0};

    memcpy(number, digits, min_size(size, sizeof number - 1));
    if (line->member == LINE_EMBEDDING) {
        buffer_append(&line->vector, &(float){(float)strtod(number, NULL)}, sizeof(float));
        return line->depth == 2 && size < sizeof number;
    }
    if (line->member == LINE_TOKENS)
        line->token_count = strtoul(number, NULL, 10);
    if (line->member != LINE_ID || line->depth > 1 || line->strings[LINE_ID].size > 0)
        return true;
    line->origin.numbered = true;
    return on_string(context, (const unsigned char *)digits, size);
}

static int on_null(void *context)
{
    const struct saved_line *line = context;

    return line->member != LINE_EMBEDDING;
}

static int on_boolean(void *context, int value)
{
    struct saved_line *line = context;

    line->truncated |= line->member == LINE_TRUNCATED && value;
    return on_null(context);
}

static int on_open(void *context)
{
    ((struct saved_line *)context)->depth++;
    return true;
}

static int on_close(void *context)
{
    ((struct saved_line *)context)->depth--;
    return true;
}

static const char *string_of(const struct saved_line *line, enum line_member member)
{
    return line->strings[member].size > 0 ? line->strings[member].data : NULL;
}

bool saved_line_read(struct saved_line *line, const char *text, size_t size, bool whole,
                     struct error *err)
{
    static const yajl_callbacks callbacks = {on_null,   on_boolean, .yajl_number = on_number,
                                             on_string, on_open,    on_key,
                                             on_close,  on_open,    on_close};
    struct buffer *vector = &line->vector;

    line->origin.numbered = line->truncated = false;
    line->origin_end = line->token_count = line->depth = 0;
    line->whole = whole;
    line->member = COUNT_OF(members);
    buffer_truncate(vector, 0);
    for (size_t i = 0; i < COUNT_OF(line->strings); i++)
        buffer_truncate(&line->strings[i], 0);
    line->parser.callbacks = &callbacks;
    line->parser.context = line;
    line->parser.takes_several = true;

    enum json_progress progress = json_parser_feed(&line->parser, text, size, err);
    bool ok = progress == JSON_GOES_ON && line->depth == 0;
    if (!ok || size < 2 || memcmp(text + size - 2, "}\n", 2) != 0)
        json_parser_release(&line->parser);
    line->origin = (struct origin){string_of(line, LINE_ID), string_of(line, LINE_SOURCE),
                                   string_of(line, LINE_TITLE), line->origin.numbered};
    for (size_t i = 0; i < COUNT_OF(line->strings); i++)
        vector->failed |= line->strings[i].failed;
    return progress != JSON_NO_MEMORY && buffer_check(vector, err) &&
           (((ok || (!whole && progress == JSON_STOPPED)) &&
             floats_are_finite((const void *)vector->data, vector->size / sizeof(float))) ||
            error_set(err, ERROR_INVALID, "a line is not JSON, or its \"embedding\" is no vector"));
}

void saved_line_release(struct saved_line *line)
{
    json_parser_release(&line->parser);
    buffer_release(&line->vector);
    for (size_t i = 0; i < COUNT_OF(line->strings); i++)
        buffer_release(&line->strings[i]);
}
