#include "syzencoder/base/json.h"

#include "syzencoder/base/utf8.h"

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
