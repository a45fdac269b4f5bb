#include "syzencoder/base/json.h"

#include "syzencoder/base/utf8.h"

#include <errno.h>

/* Every value but the outermost follows an opening bracket or a comma. */
static bool check_limits(const char *text, size_t size, const struct json_limits *limits,
                         struct error *err)
{
    size_t depth = 0;
    size_t values = 1;
    bool in_string = false;

    for (size_t i = 0; i < size; i++) {
        char c = text[i];

        if (in_string && c == '\\')
            i++;
        in_string ^= c == '"';
        if (in_string)
            continue;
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
    json_error_t failure;

    if (!check_limits(text, size, limits, err))
        return NULL;

    /* jansson reports most failures to allocate as bad syntax, and may skip a byte after others. */
    errno = 0;
    json_t *root = json_loadb(text + mark, size - mark, flags | JSON_REJECT_DUPLICATES, &failure);
    if (errno == ENOMEM || (!root && !failure.text[0])) {
        json_decref(root);
        error_no_memory(err);
        return NULL;
    }
    if (!root) {
        error_set(err, ERROR_INVALID, "invalid JSON at line %d, column %d: %s", failure.line,
                  failure.column, failure.text);
    }
    return root;
}

static int append_chunk(const char *chunk, size_t size, void *out)
{
    buffer_append(out, chunk, size);
    return 0;
}

void json_write(struct buffer *out, json_t *value)
{
    size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(9);

    if (!value || json_dump_callback(value, append_chunk, out, flags) != 0)
        out->failed = true;
    json_decref(value);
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
