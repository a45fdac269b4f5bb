#include "syzencoder/base/cpu.h"

#include "cgroup.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct mount {
    const char *top;   /* the group that is mounted: in a container, often not "/" */
    const char *point; /* the mount point */
    bool unified;      /* cgroup v2 */
};

/* Any failure means that no quota is known, so the error is dropped. */
static bool read_text(const char *folder, const char *name, struct buffer *text)
{
    char path[PATH_MAX];
    struct error ignored;

    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
           file_read(path, 64 * MIB, text, &ignored);
}

/* The last number in the file, or its first. 0 if that is missing, or is "max" or -1. */
static size_t read_number(const char *folder, const char *name, bool last)
{
    struct buffer text = {0};
    long number = 0;

    if (read_text(folder, name, &text)) {
        const char *space = strrchr(text.data, ' ');

        number = strtol(last && space ? space : text.data, NULL, 10);
    }
    buffer_release(&text);
    return number > 0 ? (size_t)number : 0;
}

static size_t quota_of_folder(const char *folder, bool unified)
{
    size_t quota = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", false);
    size_t period = read_number(folder, unified ? "cpu.max" : "cpu.cfs_period_us", true);

    return quota && period ? divide_up(quota, period) : SIZE_MAX;
}

static bool lists_cpu(const char *list, const char *terminators)
{
    for (;; list++) {
        size_t length = strcspn(list, terminators);

        if (length == strlen("cpu") && memcmp(list, "cpu", length) == 0)
            return true;
        list += length;
        if (*list != ',')
            return false;
    }
}

/* Finds our group, up to a newline, among lines of "ID:CONTROLLERS:GROUP". v2 lists none. */
static const char *find_group(const char *groups, bool unified)
{
    for (const char *line = groups; line; line = strchr(line + 1, '\n')) {
        const char *controllers = strchr(line, ':');
        const char *group = controllers ? strchr(++controllers, ':') : NULL;

        if (!group)
            break;
        if (unified ? group == controllers : lists_cpu(controllers, ",:"))
            return group + 1;
    }
    return NULL;
}

static size_t quota_under_mount(const char *root, const struct mount *mount, const char *group)
{
    size_t top_length = strcmp(mount->top, "/") == 0 ? 0 : strlen(mount->top);
    size_t point_end = strlen(root) + strlen(mount->point);
    size_t least = SIZE_MAX;
    char folder[PATH_MAX];

    /* A mount of another cgroup does not have our quota. */
    if (strncmp(group, mount->top, top_length) != 0 || !strchr("/\n", group[top_length]))
        return SIZE_MAX;
    group += top_length;
    if (snprintf(folder, sizeof folder, "%s%s%.*s", root, mount->point, (int)strcspn(group, "\n"),
                 group) >= (int)sizeof folder)
        return SIZE_MAX;

    for (char *end = strchr(folder, '\0'); end; end = strrchr(folder + point_end, '/')) {
        *end = '\0';
        least = min_size(least, quota_of_folder(folder, mount->unified));
    }
    return least;
}

/* mountinfo writes a blank or a backslash as a backslash and three octal digits. */
static const char *unescape(char *path)
{
    char *out = path;

    for (const char *in = path; *in; in++) {
        if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out++ = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 3;
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
    return path;
}

/* Reads "ID PARENT DEVICE TOP POINT ... - TYPE SOURCE OPTIONS", if it may hold CPU quotas. */
static bool parse_mount(char *line, struct mount *mount)
{
    const char *type = strstr(line, " - ");
    char *fields[5];

    if (!type)
        return false;
    mount->unified = strstr(type, " - cgroup2 ") == type;
    if (!mount->unified &&
        !(strstr(type, " - cgroup ") == type && lists_cpu(strrchr(type, ' ') + 1, ",")))
        return false;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        fields[i] = strsep(&line, " ");
        if (!fields[i])
            return false;
    }
    mount->top = unescape(fields[3]);
    mount->point = unescape(fields[4]);
    return true;
}

size_t cgroup_cpu_quota(const char *root)
{
    struct buffer groups = {0};
    struct buffer mounts = {0};
    size_t least = SIZE_MAX;

    if (read_text(root, "proc/self/cgroup", &groups) && groups.size > 0 &&
        read_text(root, "proc/self/mountinfo", &mounts)) {
        for (char *rest = mounts.data; rest;) {
            struct mount mount;
            const char *group = parse_mount(strsep(&rest, "\n"), &mount)
                                    ? find_group(groups.data, mount.unified)
                                    : NULL;

            if (group)
                least = min_size(least, quota_under_mount(root, &mount, group));
        }
    }
    buffer_release(&groups);
    buffer_release(&mounts);
    return least;
}

static size_t allowed_processors(void)
{
    /* One cpu_set_t is too small for a kernel built for more than 1,024 processors. */
    cpu_set_t sets[8];

    if (sched_getaffinity(0, sizeof sets, sets) == 0)
        return (size_t)CPU_COUNT_S(sizeof sets, sets);

    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (size_t)online : 1;
}

size_t cpu_budget(void)
{
    return min_size(allowed_processors(), cgroup_cpu_quota(""));
}
