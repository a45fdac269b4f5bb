#include "syzencoder/base/json.h"

#include "syzencoder/base/utf8.h"

#include <math.h>
#include <string.h>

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

static bool needs_no_escape(const char *text, size_t size)
{
    unsigned char odd = 0;

#pragma omp simd reduction(| : odd)
    for (size_t i = 0; i < size; i++)
        odd |= ((signed char)text[i] < ' ') | (text[i] == '"') | (text[i] == '\\');
    return !odd;
}

void json_write_string(struct buffer *out, const char *text, size_t size)
{
    if (!needs_no_escape(text, size)) {
        json_write(out, json_lossy_string(text, size));
        return;
    }
    buffer_puts(out, "\"");
    buffer_append(out, text, size);
    buffer_puts(out, "\"");
}

/* Replies are mostly numbers below 10, and printf() would take most of their time. */
void json_write_real(struct buffer *out, double value)
{
    double scaled = fabs(value), scale = 1e8;
    int exponent = 0;

    if (!(scaled >= 1e-14 && scaled < 9.9)) {
        buffer_printf(out, "%.9g", value);
        return;
    }
    for (; scaled * scale < 1e8 - 0.05; exponent++)
        scale *= 10;

    char text[] = "-0.000DDDDDDDDDe-XX", *start = text + 6, *end = start + 9;
    uint32_t digits = (uint32_t)lrint(scaled * scale);
    for (char *at = end; at > start; digits /= 10)
        *--at = (char)('0' + digits % 10);
    while (end[-1] == '0')
        end--;
    if (exponent >= 1 && exponent <= 4) {
        start = memcpy(start - exponent - 1, "0.000", (size_t)exponent + 1);
    } else if (end > start + 1) {
        start[-1] = start[0];
        *start-- = '.';
    }
    if (exponent > 4)
        end = mempcpy(
            end, (char[]){'e', '-', (char)('0' + exponent / 10), (char)('0' + exponent % 10)}, 4);
    if (value < 0)
        *--start = '-';
    buffer_append(out, start, (size_t)(end - start));
}

void json_write_floats(struct buffer *out, const float *values, size_t count)
{
    buffer_puts(out, "[");
    for (size_t i = 0; i < count; i++) {
        json_write_separator(out, i);
        json_write_real(out, values[i]);
    }
    buffer_puts(out, "]");
}

void json_write_separator(struct buffer *out, size_t index)
{
    if (index > 0)
        buffer_puts(out, ",");
}

json_t *json_merged(json_t *object, json_t *more)
{
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

/* json_dumps() would drop a key unnoticed when memory runs out. */
bool json_write_with(struct buffer *out, const json_t *value, size_t flags, struct error *err)
{
    size_t size = json_dumpb(value, NULL, 0, flags);
    char *text = size > 0 ? buffer_extend(out, size) : NULL;

    return (text && json_dumpb(value, text, size, flags) == size) || error_no_memory(err);
}
