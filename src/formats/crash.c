#include "crash.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define TITLE_FILE    "description"
#define LONGEST_TITLE (64 * KIB)

static const struct {
    const char *pattern;
    enum crash_file kind;
} names[] = {
    {"repro.prog", CRASH_REPRODUCER},
    {"@(log+([0-9])|repro.log)", CRASH_LOG},
    {"@(" TITLE_FILE "|strace.*|title-stat|repro.@(cprog|report|stats|tag))", CRASH_NO_PROGRAM},
    {"@(vmcore*|mount_+([0-9])*)", CRASH_NO_PROGRAM},
    {"@(report|tag|machineInfo|repro)+([0-9])", CRASH_NO_PROGRAM},
};

static char *title_path(char out[PATH_MAX], const char *beside)
{
    snprintf(out, PATH_MAX, "%.*s" TITLE_FILE, (int)(basename(beside) - beside), beside);
    return out;
}

static bool is_in_crash(const char *path)
{
    char title[PATH_MAX];
    struct stat status;

    return stat(title_path(title, path), &status) == 0 && S_ISREG(status.st_mode);
}

enum crash_file crash_file_at(const char *path)
{
    if (!is_in_crash(path))
        return CRASH_NONE;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (fnmatch(names[i].pattern, basename(path), FNM_EXTMATCH) == 0)
            return names[i].kind;
    }
    return CRASH_STRAY;
}

bool crash_read_title(const char *path, struct buffer *title, struct error *err)
{
    char file[PATH_MAX];

    if (!file_read(title_path(file, path), LONGEST_TITLE, title, err))
        return false;
    buffer_truncate(title, strcspn(title->data, "\r\n"));
    return true;
}
