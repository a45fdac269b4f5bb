/*
 * JSON from outside is parsed within bounds. Replies are written straight into a buffer, as a tree
 * of a million numbers would cost many times the text.
 */
#pragma once

#include "syzencoder/base/buffer.h"

#include <jansson.h>
#include <math.h>

struct json_limits {
    size_t depth;
    size_t values;
};

/*
 * Skips a byte-order mark and refuses repeated keys. `flags` are further ones of jansson's. Text
 * past the limits is ERROR_TOO_LARGE, and is refused before any value is built.
 */
json_t *json_parse(const char *text, size_t size, const struct json_limits *limits, size_t flags,
                   struct error *err);

static inline bool json_is_whole(const json_t *value, double low, double high)
{
    double number = json_number_value(value);

    return json_is_number(value) && number >= low && number <= high && number == floor(number);
}

/* Writes `value` and releases it. NULL, as from a failed json_pack(), fails the buffer. */
void json_write(struct buffer *out, json_t *value);

/* The same, with that many significant digits in its reals in place of a float's nine. */
void json_write_digits(struct buffer *out, json_t *value, int digits);

/* Writes a value that it does not take, with jansson's `flags`. */
bool json_write_with(struct buffer *out, const json_t *value, size_t flags, struct error *err);

/* Takes `value`, and returns its text as a string value. NULL if it was, or if memory is out. */
json_t *json_stringify(json_t *value);

/* Takes `element`. If either is NULL or memory runs out, `*array` is released and becomes NULL. */
void json_append(json_t **array, json_t *element);

/* Takes two objects, and returns the first with the members of both. NULL if either is. */
json_t *json_merged(json_t *object, json_t *more);

/* A string value with U+FFFD for whatever is not UTF-8, or NULL if memory is out. */
json_t *json_lossy_string(const char *text, size_t size);

void json_write_string(struct buffer *out, const char *text, size_t size);

/* As "%.9g" does: nine digits read back as the same float. The values must be finite. */
void json_write_real(struct buffer *out, double value);
void json_write_floats(struct buffer *out, const float *values, size_t count);

/* Writes a comma unless `index` is 0. */
void json_write_separator(struct buffer *out, size_t index);
