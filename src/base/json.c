#include "syzencoder/base/json.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

/*
 * jansson's parser does not survive a failed allocation: it drops a byte of a string, reads past a
 * buffer or aborts. So it never sees one. We jump out instead, and free all that it was given.
 */
static _Thread_local struct parse {
    jmp_buf *escape; /* NULL outside a parse */
    void **blocks;
    size_t count;
    size_t capacity;
    void *returned; /* a chain through the blocks that it has freed, kept until the end */
} parse;

static void *allocate(size_t size)
{
    struct error ignored;

    if (!parse.escape)
        return malloc(size);

    void **blocks =
        memory_grow(parse.blocks, &parse.capacity, parse.count + 1, sizeof *blocks, &ignored);
    if (!blocks)
        longjmp(*parse.escape, 1);
    parse.blocks = blocks;
    blocks[parse.count] = malloc(max_size(size, sizeof parse.returned));
    if (!blocks[parse.count])
        longjmp(*parse.escape, 1);
    return blocks[parse.count++];
}

static void release(void *block)
{
    if (parse.escape) {
        *(void **)block = parse.returned;
        parse.returned = block;
    } else {
        free(block);
    }
}

__attribute__((constructor)) static void install_allocator(void)
{
    json_set_alloc_funcs(allocate, release);
}

static void end_parse(bool abandoned)
{
    while (abandoned && parse.count > 0)
        free(parse.blocks[--parse.count]);
    while (!abandoned && parse.returned) {
        void *block = parse.returned;

        parse.returned = *(void **)block;
        free(block);
    }
    free(parse.blocks);
    parse = (struct parse){0};
}

static json_t *load(const char *text, size_t size, size_t flags, struct error *err)
{
    jmp_buf escape;
    json_error_t failure;

    if (setjmp(escape)) {
        end_parse(true);
        error_no_memory(err);
        return NULL;
    }
    parse.escape = &escape;

    json_t *root = json_loadb(text, size, flags, &failure);
    end_parse(false);
    /* The text may be one line of a file, whose number only the caller knows. */
    if (!root && failure.line <= 1) {
        error_set(err, ERROR_INVALID, "invalid JSON at column %d: %s", failure.column,
                  failure.text);
    } else if (!root) {
        error_set(err, ERROR_INVALID, "invalid JSON at line %d, column %d: %s", failure.line,
                  failure.column, failure.text);
    }
    return root;
}

/* Where the string that opens at `at` closes: at the first quote after an even run of backslashes.
 */
static size_t string_end(const char *text, size_t at, size_t size)
{
    for (const char *quote; (quote = memchr(text + at + 1, '"', size - at - 1));) {
        size_t backslashes = 0;

        at = (size_t)(quote - text);
        while (text[at - 1 - backslashes] == '\\')
            backslashes++;
        if (backslashes % 2 == 0)
            return at;
    }
    return size;
}

/* Every value but the outermost follows an opening bracket or a comma. */
static bool check_limits(const char *text, size_t size, const struct json_limits *limits,
                         struct error *err)
{
    size_t depth = 0;
    size_t values = 1;

    for (size_t i = 0; i < size; i++) {
        char c = text[i];

        if (c == '"')
            i = string_end(text, i, size);
        values += c == '[' || c == '{' || c == ',';
        depth += c == '[' || c == '{';
        depth -= depth > 0 && (c == ']' || c == '}');
        if (depth > limits->depth) {
            return error_set(err, ERROR_TOO_LARGE, "the JSON is nested more than %zu deep",
                             limits->depth);
        }
    }
    return values <= limits->values ||
           error_set(err, ERROR_TOO_LARGE, "the JSON has more than %zu values", limits->values);
}

json_t *json_parse(const char *text, size_t size, const struct json_limits *limits, size_t flags,
                   struct error *err)
{
    size_t mark = utf8_mark_size(text, size);

    if (!check_limits(text, size, limits, err))
        return NULL;
    return load(text + mark, size - mark, flags | JSON_REJECT_DUPLICATES, err);
}

static int append_chunk(const char *chunk, size_t size, void *out)
{
    buffer_append(out, chunk, size);
    return 0;
}

void json_write_digits(struct buffer *out, json_t *value, int digits)
{
    size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits);

    if (!value || json_dump_callback(value, append_chunk, out, flags) != 0)
        out->failed = true;
    json_decref(value);
}

void json_write(struct buffer *out, json_t *value)
{
    json_write_digits(out, value, 9);
}

json_t *json_stringify(json_t *value)
{
    struct buffer text = {0};

    json_write(&text, value);

    json_t *string = text.failed ? NULL : json_stringn(text.data, text.size);
    buffer_release(&text);
    return string;
}

void json_append(json_t **array, json_t *element)
{
    if (json_array_append_new(*array, element) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

json_t *json_lossy_string(const char *text, size_t size)
{
    if (utf8_is_valid(text, size))
        return json_stringn_nocheck(size > 0 ? text : "", size);

    struct buffer valid = {0};
    utf8_append_lossy(&valid, text, size);
    json_t *string = valid.failed ? NULL : json_stringn_nocheck(valid.data, valid.size);
    buffer_release(&valid);
    return string;
}

void json_write_string(struct buffer *out, const char *text, size_t size)
{
    json_write(out, json_lossy_string(text, size));
}

void json_write_floats(struct buffer *out, const float *values, size_t count)
{
    buffer_puts(out, "[");
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "%s%.9g", i > 0 ? "," : "", values[i]);
    buffer_puts(out, "]");
}

void json_write_separator(struct buffer *out, size_t index)
{
    if (index > 0)
        buffer_puts(out, ",");
}
