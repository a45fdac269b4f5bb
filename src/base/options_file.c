/*
 * The configuration file. inih splits "key = value", but left to itself it would cut a long line in
 * two and join an indented line to the one before, so it is handed one tidied line at a time.
 */
#include "option.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <ctype.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LINE = INI_MAX_LINE - sizeof "\r\n" };

struct file_parser {
    const struct option_group *groups;
    size_t line;
    size_t *line_of_option; /* where each was set, or 0 */
    struct error *err;
};

static bool is_spelling_of(const char *key, const char *name)
{
    for (; *key && (*key == '_' ? '-' : *key) == *name; key++)
        name++;
    return !*key && !*name;
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Cuts `value` down to what lies between its quotes, or before its comment. */
static bool unwrap_value(char *value, struct error *err)
{
    if (*value != '"' && *value != '\'') {
        char *end = value;

        while (*end &&
               !((end == value || isblank((unsigned char)*end)) && *skip_blanks(end) == '#'))
            end++;
        *end = '\0';
        return true;
    }

    char *close = strchr(value + 1, *value);
    if (!close)
        return error_set(err, ERROR_INVALID, "no closing quote before the comment or line end");
    if (*skip_blanks(close + 1) && *skip_blanks(close + 1) != '#')
        return error_set(err, ERROR_INVALID, "text after the closing quote");
    *close = '\0';
    memmove(value, value + 1, (size_t)(close - value));
    return true;
}

static bool apply_key(struct file_parser *parser, struct option_field field, const char *text)
{
    const char *name = field.spec->name;
    struct error *err = parser->err;
    char value[LONGEST_LINE + 1];

    if (field.spec->flag_only)
        return error_set(err, ERROR_INVALID, "--%s is a flag, and cannot be a key", name);
    if (parser->line_of_option[field.index])
        return error_set(err, ERROR_INVALID, "%s is already set on line %zu", name,
                         parser->line_of_option[field.index]);
    parser->line_of_option[field.index] = parser->line;
    snprintf(value, sizeof value, "%s", text);
    return (unwrap_value(value, err) && option_set(field, value, err)) ||
           error_prefix(err, "%s", name);
}

static int on_key(void *context, const char *section, const char *key, const char *value)
{
    struct file_parser *parser = context;

    (void)section;
    for (struct option_field field = option_first(parser->groups); field.spec;
         option_next(&field)) {
        if (is_spelling_of(key, field.spec->name))
            return apply_key(parser, field, value);
    }
    return error_set(parser->err, ERROR_INVALID, "unknown key '%s'", key);
}

/* `line` has a NUL after its `size` bytes. */
static bool read_line(struct file_parser *parser, char *line, size_t size)
{
    struct error *err = parser->err;

    while (size > 0 && isspace((unsigned char)line[size - 1]))
        line[--size] = '\0';
    for (size_t i = 0; i < size; i++) {
        if (iscntrl((unsigned char)line[i]) && line[i] != '\t')
            return error_set(err, ERROR_INVALID,
                             "control character 0x%02x: save the file as UTF-8, with LF or CRLF",
                             line[i]);
    }

    const char *text = skip_blanks(line);
    if (!*text || *text == '#' || *text == ';')
        return true;
    if (*text == '[')
        return error_set(err, ERROR_INVALID, "this file has no sections: remove %s", text);
    if (strlen(text) > LONGEST_LINE)
        return error_set(err, ERROR_INVALID, "the line is longer than %d bytes", LONGEST_LINE);

    /* Assume a syntax error. If inih finds a key, on_key() replaces it. */
    error_set(err, ERROR_INVALID, "expected KEY = VALUE, not '%s'", text);
    return ini_parse_string(text, on_key, parser) == 0;
}

static bool read_lines(struct file_parser *parser, const char *path, struct buffer *text)
{
    for (size_t start = utf8_mark_size(text->data, text->size); start < text->size;) {
        char *line = text->data + start;
        const char *newline = memchr(line, '\n', text->size - start);
        size_t size = newline ? (size_t)(newline - line) : text->size - start;

        line[size] = '\0';
        parser->line++;
        if (!read_line(parser, line, size))
            return error_prefix(parser->err, "%s:%zu", path, parser->line);
        start += size + 1;
    }
    return true;
}

bool options_read_file(const struct option_group *groups, const char *path, struct error *err)
{
    struct buffer text = {0};
    struct file_parser parser = {
        .groups = groups,
        .line_of_option = memory_new(option_count(groups), sizeof(size_t), err),
        .err = err,
    };

    bool ok = parser.line_of_option && file_read(path, MIB, &text, err) &&
              read_lines(&parser, path, &text);
    buffer_release(&text);
    free(parser.line_of_option);
    return ok;
}
