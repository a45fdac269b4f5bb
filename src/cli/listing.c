#include "listing.h"

#include "session.h"
#include "syzencoder/base/terminal.h"

#include <string.h>
#include <unistd.h>

enum { BRIEF_CALLS = 8, BRIEF_COLUMNS = 72 };

const char *const listing_format_names[] = {"auto", "json", "text", NULL};

bool listing_is_wanted(enum listing_format format)
{
    return format == LISTING_TEXT ||
           (format == LISTING_AUTO && !session_output_path() && isatty(STDOUT_FILENO));
}

static void write_value(struct buffer *out, const char *before, const json_t *value)
{
    buffer_puts(out, before);
    if (json_is_integer(value))
        buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_string(value))
        terminal_append_safe(out, json_string_value(value), json_string_length(value));
}

static void write_name(struct buffer *out, const json_t *summary)
{
    const json_t *id = json_object_get(summary, "id"), *title = json_object_get(summary, "title");
    const json_t *source = json_object_get(summary, "source");
    bool id_has_source =
        json_is_string(id) && json_is_string(source) &&
        strncmp(json_string_value(id), json_string_value(source), json_string_length(source)) == 0;

    write_value(out, "", id);
    if (!id_has_source)
        write_value(out, " in ", source);
    if (title)
        write_value(out, ": ", title);
    buffer_puts(out, json_is_true(json_object_get(summary, "truncated")) ? " (cut)\n" : "\n");
}

static void write_calls(struct buffer *out, const char *calls, bool brief)
{
    size_t count = 0;

    for (const char *end; (end = strchr(calls, '\n')); calls = end + 1) {
        size_t size = (size_t)(end - calls), shown = brief ? min_size(size, BRIEF_COLUMNS) : size;

        if (++count > BRIEF_CALLS && brief)
            continue;
        buffer_puts(out, "    ");
        terminal_append_safe(out, calls, shown);
        buffer_puts(out, shown < size ? "...\n" : "\n");
    }
    if (count > BRIEF_CALLS && brief)
        buffer_printf(out, "    and %zu more\n", count - BRIEF_CALLS);
}

bool listing_write(struct buffer *out, const struct entry *entry, bool brief, struct error *err)
{
    json_t *summary = entry_describe(entry, err);

    if (!summary)
        return false;
    write_name(out, summary);
    if (entry->calls)
        write_calls(out, entry->calls, brief);
    json_decref(summary);
    return true;
}
