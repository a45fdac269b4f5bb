#include "syzencoder/base/terminal.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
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
    char text[1024];

    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    /* A line that wraps cannot be drawn over. */
    size_t width = min_size(size.ws_col > 0 ? size.ws_col : 80, sizeof text - sizeof "\r\033[K");
    snprintf(text, sizeof text, "\r%.*s\033[K", (int)width - 1, line);
    log_put(text);
}

size_t terminal_make_safe(char *text, size_t size)
{
    size_t kept = 0;

    for (size_t at = 0, length; at < size; at += length) {
        uint32_t c;

        length = utf8_decode(text + at, size - at, &c);
        if (utf8_is_unsafe(c) && c != '\t') {
            text[kept++] = '?';
        } else {
            memmove(text + kept, text + at, length);
            kept += length;
        }
    }
    return kept;
}

void terminal_append_safe(struct buffer *out, const char *text, size_t size)
{
    size_t start = out->size;

    buffer_append(out, text, size);
    if (!out->failed)
        buffer_truncate(out, start + terminal_make_safe(out->data + start, size));
}
