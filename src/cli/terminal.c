#include "terminal.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/utf8.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

bool terminal_is_capable(int fd)
{
    return isatty(fd) && strcmp(environment_get("TERM", ""), "dumb") != 0;
}

void terminal_redraw(const char *line)
{
    struct winsize size = {0};

    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    /* A line that wraps cannot be drawn over. */
    fprintf(stderr, "\r%.*s\033[K", (size.ws_col > 0 ? size.ws_col : 80) - 1, line);
}

void terminal_append_safe(struct buffer *out, const char *text, size_t size)
{
    for (size_t at = 0, length; at < size; at += length) {
        uint32_t c;

        length = utf8_decode(text + at, size - at, &c);
        if ((c < ' ' && c != '\t') || (c >= 0x7f && c < 0xa0) || c == UTF8_INVALID)
            buffer_puts(out, "?");
        else
            buffer_append(out, text + at, length);
    }
}

void terminal_append_id(struct buffer *out, const json_t *id)
{
    if (json_is_string(id))
        terminal_append_safe(out, json_string_value(id), json_string_length(id));
    else
        buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(id));
}
