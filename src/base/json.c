/*
 * Reads RFC 8259 into jansson's values. jansson's own parser takes 30 cycles a byte, and does not
 * survive a failed allocation: it drops a byte, reads past a buffer or aborts.
 */
#include "syzencoder/base/json.h"

#include "syzencoder/base/utf8.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

struct parser {
    const char *start, *at, *end;
    size_t flags;
    struct buffer strings; /* a stack: the keys whose values are being read, then a scalar */
    struct error *err;
};

static bool refuse(const struct parser *p, const char *cause)
{
    size_t line = 1, column = p->at < p->end;

    for (const char *c = p->start; c < p->at; c++) {
        line += *c == '\n';
        column = *c == '\n' ? p->at < p->end : column + !utf8_is_continuation(*c);
    }
    if (p->at == p->end)
        cause = "it ends too soon";
    /* The text may be one line of a file, whose number only the caller knows. */
    if (line == 1)
        return error_set(p->err, ERROR_INVALID, "invalid JSON at column %zu: %s", column, cause);
    return error_set(p->err, ERROR_INVALID, "invalid JSON at line %zu, column %zu: %s", line,
                     column, cause);
}

/* Steps over `word` if it comes next. */
static inline bool take(struct parser *p, const char *word)
{
    size_t size = strlen(word);
    bool found = (size_t)(p->end - p->at) >= size && memcmp(p->at, word, size) == 0;

    p->at += found ? size : 0;
    return found;
}

static void skip_blanks(struct parser *p)
{
    while (p->at < p->end && (*p->at == ' ' || *p->at == '\n' || *p->at == '\r' || *p->at == '\t'))
        p->at++;
}

static inline bool take_after_blanks(struct parser *p, const char *word)
{
    skip_blanks(p);
    return take(p, word);
}

static bool take_digits(struct parser *p)
{
    const char *first = p->at;

    while (p->at < p->end && isdigit((unsigned char)*p->at))
        p->at++;
    return p->at > first;
}

/* The four digits after \u. */
static bool read_utf16_unit(struct parser *p, uint32_t *unit)
{
    *unit = 0;
    for (int i = 0; i < 4; i++, p->at++) {
        if (p->at == p->end || !isxdigit((unsigned char)*p->at))
            return refuse(p, "expected four hexadecimal digits after \\u");
        *unit = *unit << 4 | (uint32_t)(*p->at > '9' ? (*p->at | ' ') - 'a' + 10 : *p->at - '0');
    }
    return true;
}

/* What follows a backslash. */
static bool read_escape(struct parser *p, bool allow_nul)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, *p->at, strlen(letters));
    uint32_t c, low = 0;

    if (letter) {
        buffer_append(&p->strings, &meanings[letter - letters], 1);
        p->at++;
        return true;
    }
    if (!take(p, "u"))
        return refuse(p, "invalid escape");
    if (!read_utf16_unit(p, &c))
        return false;
    if (c >= 0xd800 && c <= 0xdfff) {
        if (c >= 0xdc00 || !take(p, "\\u") || !read_utf16_unit(p, &low) || low >> 10 != 0x37)
            return refuse(p, "invalid Unicode: half of a surrogate pair");
        c = 0x10000 + ((c & 0x3ff) << 10 | (low & 0x3ff));
    }
    utf8_append(&p->strings, c);
    return c != 0 || allow_nul || refuse(p, "\\u0000 is not allowed here");
}

/* Of the string that `at` is inside: the first quote after an even run of backslashes, or `end`. */
static const char *find_closing_quote(const char *at, const char *end)
{
    for (const char *quote = at; (quote = memchr(quote, '"', end - quote)); quote++) {
        const char *run = quote;

        while (run[-1] == '\\')
            run--;
        if ((quote - run) % 2 == 0)
            return quote;
    }
    return end;
}

static bool check_characters(struct parser *p, const char *end)
{
    size_t size = end - p->at;
    unsigned char unusual = 0;
    uint32_t c;

#pragma omp simd reduction(| : unusual)
    for (size_t i = 0; i < size; i++)
        unusual |= (signed char)p->at[i] < ' ';
    for (size_t i = 0, length; unusual && i < size; i += length) {
        length = utf8_decode(p->at + i, size - i, &c);
        if (c < ' ' || c == UTF8_INVALID) {
            p->at += i;
            return refuse(p, c < ' ' ? "a control character needs an escape" : "it is not UTF-8");
        }
    }
    return true;
}

/* Pushes the string whose opening quote has been taken. */
static bool push_string(struct parser *p, bool allow_nul)
{
    const char *end = find_closing_quote(p->at, p->end);

    if (!check_characters(p, end))
        return false;
    for (const char *escape; (escape = memchr(p->at, '\\', end - p->at)) && escape + 1 < p->end;) {
        buffer_append(&p->strings, p->at, escape - p->at);
        p->at = escape + 1;
        if (!read_escape(p, allow_nul))
            return false;
    }
    buffer_append(&p->strings, p->at, end - p->at);
    p->at = end;
    return take(p, "\"") ? buffer_check(&p->strings, p->err) : refuse(p, "expected a quote");
}

static json_t *made(const struct parser *p, json_t *value)
{
    if (!value)
        error_no_memory(p->err);
    return value;
}

static json_t *no_value(const struct parser *p, const char *cause)
{
    refuse(p, cause);
    return NULL;
}

static json_t *read_string(struct parser *p)
{
    size_t top = p->strings.size;

    if (!push_string(p, p->flags & JSON_ALLOW_NUL))
        return NULL;

    json_t *string = json_stringn_nocheck(p->strings.data + top, p->strings.size - top);
    buffer_truncate(&p->strings, top);
    return made(p, string);
}

static bool take_number(struct parser *p)
{
    take(p, "-");
    if (!(take(p, "0") || take_digits(p)) || (take(p, ".") && !take_digits(p)))
        return false;
    if (!take(p, "e") && !take(p, "E"))
        return true;
    if (!take(p, "+"))
        take(p, "-");
    return take_digits(p);
}

static json_t *read_number(struct parser *p)
{
    const char *first = p->at;
    size_t top = p->strings.size;
    char *rest;

    if (!take_number(p))
        return no_value(p, p->at == first ? "expected a value" : "expected a digit");
    buffer_append(&p->strings, first, p->at - first); /* for the NUL after it */
    if (!buffer_check(&p->strings, p->err))
        return NULL;
    errno = 0;

    json_int_t whole = strtoll(p->strings.data + top, &rest, 10);
    bool is_real = *rest || p->flags & JSON_DECODE_INT_AS_REAL;
    double real = is_real ? strtod(p->strings.data + top, NULL) : 0;
    buffer_truncate(&p->strings, top);
    if (is_real ? isinf(real) : errno != 0)
        return no_value(p, "the number is too big");
    return made(p, is_real ? json_real(real) : json_integer(whole));
}

/* NOLINTBEGIN(misc-no-recursion): check_limits() has bounded the depth. */
static json_t *read_value(struct parser *p);

static bool add_element(struct parser *p, json_t *array)
{
    json_t *element = read_value(p);

    return element && (json_array_append_new(array, element) == 0 || error_no_memory(p->err));
}

static bool add_member(struct parser *p, json_t *object)
{
    size_t top = p->strings.size, count = json_object_size(object);

    if (!take_after_blanks(p, "\""))
        return refuse(p, "expected a key in double quotes");
    if (!push_string(p, false))
        return false;

    json_t *value = take_after_blanks(p, ":") ? read_value(p) : no_value(p, "expected ':'");
    const char *key = p->strings.data + top;
    if (!value)
        return false;
    if (json_object_set_new_nocheck(object, key, value) != 0)
        return error_no_memory(p->err);
    if (json_object_size(object) == count)
        return error_set(p->err, ERROR_INVALID, "invalid JSON: duplicate object key '%.64s'", key);
    buffer_truncate(&p->strings, top);
    return true;
}

static json_t *read_container(struct parser *p, bool is_object)
{
    json_t *container = made(p, is_object ? json_object() : json_array());
    bool ok = container != NULL;

    for (bool first = true; ok && !take_after_blanks(p, is_object ? "}" : "]"); first = false) {
        if (first || take(p, ","))
            ok = is_object ? add_member(p, container) : add_element(p, container);
        else
            ok = refuse(p, is_object ? "expected ',' or '}'" : "expected ',' or ']'");
    }
    if (ok)
        return container;
    json_decref(container);
    return NULL;
}

static json_t *read_value(struct parser *p)
{
    if (take_after_blanks(p, "\""))
        return read_string(p);
    if (take(p, "{") || take(p, "["))
        return read_container(p, p->at[-1] == '{');
    if (take(p, "true"))
        return json_true();
    if (take(p, "false"))
        return json_false();
    return take(p, "null") ? json_null() : read_number(p);
}
/* NOLINTEND(misc-no-recursion) */

/* Every value but the outermost follows an opening bracket or a comma. */
static bool check_limits(const char *at, const char *end, const struct json_limits *limits,
                         struct error *err)
{
    size_t depth = 0, values = 1;

    while (at < end) {
        char c = *at++;

        if (c == '"') {
            at = find_closing_quote(at, end);
            at += at < end;
        }
        values += c == '[' || c == '{' || c == ',';
        depth += c == '[' || c == '{';
        depth -= depth > 0 && (c == ']' || c == '}');
        if (depth > limits->depth)
            return error_set(err, ERROR_TOO_LARGE, "the JSON is nested more than %zu deep",
                             limits->depth);
    }
    return values <= limits->values ||
           error_set(err, ERROR_TOO_LARGE, "the JSON has more than %zu values", limits->values);
}

static json_t *read_text(struct parser *p)
{
    skip_blanks(p);
    if (!(p->flags & JSON_DECODE_ANY) && p->at < p->end && *p->at != '[' && *p->at != '{')
        return no_value(p, "expected '[' or '{'");

    json_t *root = read_value(p);
    skip_blanks(p);
    if (!root || p->at == p->end)
        return root;
    json_decref(root);
    return no_value(p, "expected the end of the text");
}

json_t *json_parse(const char *text, size_t size, const struct json_limits *limits, size_t flags,
                   struct error *err)
{
    size_t mark = utf8_mark_size(text, size);
    const char *start = size > 0 ? text + mark : "";
    struct parser p = {start, start, start + (size - mark), flags, .err = err};
    json_t *root = check_limits(start, p.end, limits, err) ? read_text(&p) : NULL;

    buffer_release(&p.strings);
    return root;
}
