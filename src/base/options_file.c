/* The configuration file, which inih parses. */
#include "option.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"

#include <ini.h>
#include <string.h>

struct file_parser {
    const struct option_field *fields;
    struct buffer text;
    size_t at;
    size_t line;
    size_t line_of_option[OPTIONS_MOST]; /* where each was set, or 0 */
    struct error *err;
    bool failed;
};

static bool is_spelling_of(const char *key, const char *name)
{
    for (; *key && (*key == '_' ? '-' : *key) == *name; key++)
        name++;
    return !*key && !*name;
}

/* inih leaves quotes and a # comment in the value. */
static bool set_value(const struct option_field *field, const char *text, struct error *err)
{
    char value[INI_MAX_LINE];
    bool is_quoted = *text == '"' || *text == '\'';
    const char *end = is_quoted ? strchr(text + 1, *text) : text;

    /* A # within a word starts no comment. */
    for (const char *word = text; !is_quoted && *word && *word != '#';
         word = end + strspn(end, " \t"))
        end = word + strcspn(word, " \t");
    if (!end || !strchr("#", end[is_quoted + strspn(end + is_quoted, " \t")]))
        return error_set(err, ERROR_INVALID, "expected a closing quote at the end of the value");
    snprintf(value, sizeof value, "%.*s", (int)(end - text) - is_quoted, text + is_quoted);
    return option_set(field, value, err);
}

static bool apply_key(struct file_parser *parser, const char *key, const char *value)
{
    const struct option_field *field = parser->fields;
    struct error *err = parser->err;

    while (field->spec && !is_spelling_of(key, field->spec->name))
        field++;
    if (!field->spec)
        return error_set(err, ERROR_INVALID, "unknown key '%s'", key);

    const char *name = field->spec->name;
    if (field->spec->flag_only)
        return error_set(err, ERROR_INVALID, "--%s is a flag, and cannot be a key", name);
    if (parser->line_of_option[field - parser->fields])
        return error_set(err, ERROR_INVALID, "%s is already set on line %zu", name,
                         parser->line_of_option[field - parser->fields]);
    parser->line_of_option[field - parser->fields] = parser->line;
    return set_value(field, value, err) || error_prefix(err, "%s", name);
}

static int on_key(void *context, const char *section, const char *key, const char *value)
{
    struct file_parser *parser = context;

    parser->failed = *section ? !error_set(parser->err, ERROR_INVALID,
                                           "this file has no sections: remove [%s]", section)
                              : !apply_key(parser, key, value);
    return true;
}

/* Left to itself, inih would cut a long line in two, and join an indented one to the one before. */
static char *next_line(char *line, int room, void *context)
{
    struct file_parser *parser = context;
    const char *text = parser->text.data + parser->at;

    if (parser->failed || parser->at >= parser->text.size)
        return NULL;
    text += strspn(text, " \t");

    int size = (int)strcspn(text, "\r\n"), longest = room - (int)sizeof "\r\n";
    const char *end = text + size + strspn(text + size, "\r");
    parser->line++;
    parser->at = (size_t)(end - parser->text.data) + 1;
    if (*end != '\n' && parser->at <= parser->text.size)
        parser->failed =
            !error_set(parser->err, ERROR_INVALID, "save the file as UTF-8, with LF or CRLF");
    else if (size > longest && !strchr("#;", *text))
        parser->failed =
            !error_set(parser->err, ERROR_INVALID, "the line is longer than %d bytes", longest);
    snprintf(line, (size_t)longest + 1, "%.*s", size, text);
    return parser->failed ? NULL : line;
}

bool options_read_file(const struct option_field *fields, const char *path, struct error *err)
{
    struct file_parser parser = {fields, .err = err};
    bool ok = file_read(path, MIB, &parser.text, err);
    int bad_line = ok ? ini_parse_stream(next_line, &parser, on_key, &parser) : 0;

    if (bad_line != 0)
        ok = error_set(err, ERROR_INVALID, "%s:%d: expected KEY = VALUE", path, bad_line);
    else if (parser.failed)
        ok = error_prefix(err, "%s:%zu", path, parser.line);
    buffer_release(&parser.text);
    return ok;
}
