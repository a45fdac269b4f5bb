/* A unified diff, among any other text. Each side of a hunk is read as a piece of a C file. */
#include "site_readers.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"

#include <ctype.h>
#include <stdlib.h>

enum { OLD, NEW };

struct patch {
    struct sites *sites;
    const char *line;
    struct file_path paths[2];
    struct site file;
};

/* Leaves out a date, quotes, and the a/ or b/ of git. /dev/null is empty. */
static struct file_path read_path(const char *text)
{
    text += *text == '"';
    if (starts_with(text, "a/") || starts_with(text, "b/"))
        text += 2;

    /* A tab follows a path with blanks, unless a mailer has made blanks of it. */
    size_t size = strcspn(text, "\"\t\n");
    if (text[size] == '\n')
        size = strcspn(text, " \n");
    if (starts_with(text, "/dev/null"))
        size = 0;
    return path_format("%.*s", (int)min_size(size, PATH_MAX), text);
}

/* One side may be a copy, as in diff -u x.c.orig x.c. */
static void choose_file(struct patch *p)
{
    char *old = p->paths[OLD].text, *new = p->paths[NEW].text;

    p->file = (struct site){SITE_OUTSIDE,
                            .file = !*new || (path_is_c(old) && !path_is_c(new)) ? old : new};
    if (path_is_c(old) && strcmp(old, p->file.file) != 0)
        p->file.old_file = old;
}

/* Reads " -LINE[,COUNT]". Returns what follows, or NULL. */
static const char *read_range(const char *text, const char *sign, uint32_t *line, size_t *count)
{
    char *end;

    if (!text || !starts_with(text, sign) || !isdigit((unsigned char)text[2]))
        return NULL;
    *line = (uint32_t)min_size(strtoul(text + 2, &end, 10), INT32_MAX);
    *count = *end == ',' && isdigit((unsigned char)end[1]) ? strtoul(end + 1, &end, 10) : 1;
    return end;
}

/* Mailers strip the blank from an empty line of context, or drop it before a tab. */
static bool is_on_side(const char *line, int side)
{
    return *line == "-+"[side] || *line == ' ' || *line == '\t' || *line == '\n';
}

/* Scans one side, under the old side's numbers, and sets `*end` after the hunk. */
static bool read_side(struct patch *p, int side, const char **end, struct error *err)
{
    struct c_scanner scanner = {p->sites, .site = p->file};
    const char *line = next_line(p->line);
    uint32_t number = 0, unused;
    size_t left[2] = {0}, first = p->sites->count;
    const char *heading =
        read_range(read_range(p->line + 2, " -", &number, &left[OLD]), " +", &unused, &left[NEW]);
    bool ok = true, has_change = false;

    if (!heading || !starts_with(heading, " @@"))
        return error_set(err, ERROR_INVALID, "a hunk of %s has a bad header: %.*s", p->file.file,
                         (int)min_size(strcspn(p->line, "\n"), 60), p->line);
    c_scanner_resume(&scanner, heading + 3 + (heading[3] == ' '));
    for (; ok && (left[OLD] > 0 || left[NEW] > 0); line = next_line(line)) {
        bool is_on[2] = {is_on_side(line, OLD), is_on_side(line, NEW)};

        if (*line == '\\')
            continue;
        if (!(is_on[OLD] || is_on[NEW]) || is_on[OLD] > left[OLD] || is_on[NEW] > left[NEW])
            break;
        ok = !is_on[side] || !path_is_c(p->file.file) ||
             c_scanner_take(&scanner, line + (*line != '\n' && *line != '\t'),
                            number > 0 ? number : 1, !is_on[!side], err);
        has_change |= is_on[OLD] != is_on[NEW];
        number += is_on[OLD];
        left[OLD] -= is_on[OLD];
        left[NEW] -= is_on[NEW];
    }
    /* Editors drop the empty lines of context at a file's end. */
    if (ok && (left[OLD] != left[NEW] || (left[OLD] > 0 && (*line || !has_change))))
        return error_set(err, ERROR_INVALID, "a hunk of %s is cut short or has wrapped lines: %.*s",
                         p->file.file, (int)(heading + 3 - p->line), p->line);
    *end = line;
    ok = ok && c_scanner_finish(&scanner, err);
    for (size_t i = first; side == OLD && i < p->sites->count; i++)
        p->sites->list[i].definitions *= -1;
    return ok;
}

/* Adds the file as such, unless its hunks have added something. */
static bool end_file(struct patch *p, size_t *first, struct error *err)
{
    bool ok = !p->file.file || !*p->file.file || p->sites->count > *first ||
              sites_add(p->sites, p->file, err);

    p->file.file = NULL;
    *first = p->sites->count;
    return ok;
}

bool patch_read(struct sites *sites, const char *text, struct error *err)
{
    struct patch p = {sites, .line = text};
    size_t first = sites->count;
    bool ok = true, has_paths = false;

    for (const char *next; ok && *p.line; p.line = next) {
        next = next_line(p.line);
        if (starts_with(p.line, "diff --git ")) { /* all that a rename or a binary file has */
            ok = end_file(&p, &first, err);
            p.paths[OLD] = p.paths[NEW] =
                read_path((const char *)memrchr(p.line, ' ', (size_t)(next - p.line)) + 1);
            choose_file(&p);
            has_paths = false;
        } else if (starts_with(p.line, "--- ") && starts_with(next, "+++ ")) {
            ok = !has_paths || end_file(&p, &first, err);
            p.paths[OLD] = read_path(p.line + 4);
            p.paths[NEW] = read_path(next + 4);
            choose_file(&p);
            has_paths = true;
        } else if (has_paths && starts_with(p.line, "@@ ")) {
            ok = read_side(&p, OLD, &next, err) && read_side(&p, NEW, &next, err);
        }
    }
    return ok && end_file(&p, &first, err);
}
