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

static void write_safely(struct buffer *out, const char *before, const char *text)
{
    buffer_puts(out, before);
    terminal_append_safe(out, text, strlen(text));
}

void listing_write_name(struct buffer *out, const struct origin *origin, bool with_source)
{
    write_safely(out, "", origin->id);
    if (with_source && strncmp(origin->id, origin->source, strlen(origin->source)) != 0)
        write_safely(out, " in ", origin->source);
    if (origin->title)
        write_safely(out, ": ", origin->title);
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
    struct buffer calls = {0};
    bool ok = !entry->text || entry_write_calls(&calls, entry, err);

    listing_write_name(out, &entry->origin, true);
    buffer_puts(out, entry->truncated ? " (cut)\n" : "\n");
    if (ok && calls.size > 0)
        write_calls(out, calls.data, brief);
    buffer_release(&calls);
    return ok;
}
