#include "syzencoder/base/log.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/outbox.h"
#include "syzencoder/base/utf8.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MESSAGE_SIZE = 1000, PREFIX_SIZE = 64, ESCAPE_SIZE = 4 };

const char *const log_level_names[] = {"error", "warning", "info", "debug", NULL};

static atomic_int threshold = LOG_LEVEL_INFO;
static atomic_size_t dropped_lines;
static struct outbox outbox;
static bool detached;

enum log_level log_set_level(enum log_level level)
{
    return (enum log_level)atomic_exchange(&threshold, (int)level);
}

/* Not through stdio, whose lock a stuck write would keep from exit(). */
static void write_text(const char *text)
{
    struct error ignored;

    if (!file_write(STDERR_FILENO, "the log", text, strlen(text), &ignored))
        dropped_lines++;
}

bool log_detach(struct error *err)
{
    struct stat status;

    /* A file has no reader to wait for, and should get even the last line before a crash. */
    if (fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode))
        return true;
    detached = outbox_start(&outbox, write_text, err);
    return detached;
}

void log_finish(void)
{
    if (detached)
        outbox_stop(&outbox);
    detached = false;
}

size_t log_dropped_lines(void)
{
    return dropped_lines;
}

void log_put(const char *text)
{
    if (!detached)
        write_text(text);
    else if (!outbox_post(&outbox, text))
        dropped_lines++;
}

/* Children inherit JOURNAL_STREAM, so it counts only if it names our own standard error. */
static bool writing_to_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char ours[48];

    if (!stream || fstat(STDERR_FILENO, &status) != 0)
        return false;
    snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(stream, ours) == 0;
}

static size_t write_prefix(char *out, enum log_level level)
{
    static const int syslog_priorities[] = {3, 4, 6, 7};
    struct timespec now;
    struct tm utc;

    /* The journal keeps the time itself. */
    if (writing_to_journal())
        return (size_t)snprintf(out, PREFIX_SIZE, "<%d>", syslog_priorities[level]);

    clock_gettime(CLOCK_REALTIME, &now);
    size_t used = strftime(out, PREFIX_SIZE, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    return used + (size_t)snprintf(out + used, PREFIX_SIZE - used, ".%03ldZ %s ",
                                   now.tv_nsec / 1000000, log_level_names[level]);
}

static bool is_printable(uint32_t c)
{
    bool separator = c == 0x2028 || c == 0x2029;

    return !separator && !utf8_is_unsafe(c);
}

static size_t write_escaped(char *out, const char *text)
{
    size_t used = 0;

    for (const char *end = text + strlen(text); text < end;) {
        uint32_t code_point;

        for (size_t left = utf8_decode(text, (size_t)(end - text), &code_point); left > 0; left--) {
            if (is_printable(code_point))
                out[used++] = *text++;
            else
                used += (size_t)sprintf(out + used, "\\x%02x", (unsigned char)*text++);
        }
    }
    return used;
}

void log_hide_passwords(char *text)
{
    while ((text = strstr(text, "://"))) {
        text += strlen("://");

        /* The last "@" of the word, as a password may hold "@" or "/" unescaped. */
        const char *at = memrchr(text, '@', strcspn(text, " \n"));
        if (at)
            memmove(text, at + 1, strlen(at + 1) + 1);
    }
}

void log_write(enum log_level level, const char *format, ...)
{
    char message[MESSAGE_SIZE];
    char line[PREFIX_SIZE + ESCAPE_SIZE * MESSAGE_SIZE];
    va_list arguments;

    if ((int)level > threshold)
        return;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    log_hide_passwords(message);

    size_t used = write_prefix(line, level);
    used += write_escaped(line + used, message);
    memcpy(line + used, "\n", sizeof "\n");
    log_put(line);
}
