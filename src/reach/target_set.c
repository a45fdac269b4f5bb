/* Decides what a --for is, and reads what it has on disk. */
#include "syzencoder/reach/target_set.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"
#include "syzencoder/formats/walk.h"
#include "syzencoder/syz/scanner.h"
#include "target_request.h"

#include <ctype.h>
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#define DIGITS "0123456789"

enum { MOST_LOGS = 100 }; /* a manager's default */

static bool is_source(const char *path)
{
    const char *dot = strrchr(path, '.');

    return path_is_c(path) || (dot && (strcmp(dot, ".S") == 0 || strcmp(dot, ".rs") == 0));
}

/* The path from the root of the kernel's tree that it lies in on disk, or else as it is. */
static struct file_path from_root(struct target_request *request, const char *path)
{
    char real[PATH_MAX];

    for (size_t end = realpath(path, real) ? strlen(real) : 0; end > 0; end--) {
        if ((real[end] == '/' || !real[end]) &&
            access(path_format("%.*s/MAINTAINERS", (int)end, real).text, F_OK) == 0 &&
            access(path_format("%.*s/Kbuild", (int)end, real).text, F_OK) == 0) {
            request->is_rooted = true;
            return path_format("%s", real + end + (real[end] == '/'));
        }
    }
    return path_format("%s", path);
}

/* The source names every function, where coverage has only those that were reached. */
static bool read_files(struct target_request *request, const char *path, struct error *err)
{
    struct file_path file = from_root(request, path);

    return (!path_is_c(path) || access(path, F_OK) != 0 ||
            sites_read_source(&request->sites, path, file.text, err)) &&
           sites_add(&request->sites, (struct site){SITE_FILES, .file = file.text}, err);
}

bool target_request_read_tree(struct target_request *request, struct error *err)
{
    if (request->is_report || request->sites.list[0].kind != SITE_FILES)
        return true;

    glob_t found = {0};
    bool ok = glob(request->what, 0, NULL, &found) != GLOB_NOSPACE || error_no_memory(err);
    struct walk walk = {found.gl_pathv, .paths_left = found.gl_pathc};

    for (enum walk_status status; ok && (status = walk_next(&walk, err)) != WALK_END;) {
        ok = status == WALK_FILE &&
             (!path_is_c(walk.path) || sites_read_source(&request->sites, walk.path,
                                                         from_root(request, walk.path).text, err));
    }
    walk_release(&walk);
    globfree(&found);
    return ok || error_prefix(err, "--for %.200s", request->what);
}

/* `lines` is LINE, FIRST-LAST, or a compiler's LINE:COLUMN. */
static bool read_lines(struct target_request *request, const char *path, const char *lines,
                       struct error *err)
{
    struct file_path file = from_root(request, path);
    char *end;
    size_t first = strtoul(lines, &end, 10),
           last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

    if (first == 0 || last < first || last > UINT32_MAX || (*end && *end != ':') ||
        end[strspn(end, ":" DIGITS)])
        return error_set(err, ERROR_INVALID,
                         "expected FILE:LINE or FILE:FIRST-LAST, with lines from 1");

    struct site site = {SITE_LINES, .file = file.text, .first_line = (uint32_t)first,
                        .last_line = (uint32_t)last};
    struct sites defined = {0};
    bool ok = true;

    if (path_is_c(path) && access(path, F_OK) == 0) {
        site.kind = SITE_OUTSIDE;
        ok = sites_read_source(&defined, path, file.text, err);
    }
    for (size_t i = 0; ok && i < defined.count; i++) {
        if (defined.list[i].first_line <= last && first <= defined.list[i].last_line)
            ok = sites_add(&request->sites, defined.list[i], err);
    }
    sites_release(&defined);
    return ok && (request->sites.count > 0 || sites_add(&request->sites, site, err));
}

/* A manager keeps numbered reports and logs of a crash, and the report of its reproducer. */
static bool read_folder(struct target_request *request, const char *path, struct error *err)
{
    for (unsigned i = 0; i <= 2 * MOST_LOGS; i++) {
        struct file_path name =
            i == 0 ? path_format("repro.report")
                   : path_format("%s%u", i <= MOST_LOGS ? "report" : "log", (i - 1) % MOST_LOGS);
        struct file_path report = path_join(path, name.text);

        if (access(report.text, F_OK) != 0)
            continue;
        request->is_report = true;
        if (sites_read_report(&request->sites, report.text, err))
            return true;
        error_prefix(err, "%s", name.text);
        if (err->kind != ERROR_INVALID)
            break;
        sites_truncate(&request->sites, 0);
    }
    return !request->is_report && read_files(request, path, err);
}

static bool is_identifier(const char *text, struct span name)
{
    for (size_t at = name.start; at < name.end; at++) {
        if (!is_name_character(text[at]))
            return false;
    }
    return span_length(name) > 0 && span_length(name) <= FUNCTION_LONGEST_SYMBOL &&
           !isdigit((unsigned char)text[name.start]);
}

/* Of a text that is no path on disk, and may be changed. */
static bool read_words(struct target_request *request, char *text, struct error *err)
{
    struct file_path frame = path_format("%s", text);
    struct function_name name = function_name_parse(text, strlen(text));
    char *colon = strchr(text, ':'), *slash = strrchr(text, '/');
    struct site site;

    if (site_of_frame(&site, frame.text))
        return sites_add(&request->sites, site, err);
    if (colon && colon > text && isdigit((unsigned char)colon[1])) {
        *colon = '\0';
        return read_lines(request, text, colon + 1, err);
    }
    if (is_identifier(text, name.function)) {
        struct file_path file =
            from_root(request, path_format("%.*s", (int)name.file.end, text).text);

        text[name.function.end] = '\0';
        site = (struct site){SITE_FUNCTION, text + name.function.start,
                             .file = *file.text ? file.text : NULL};
        return sites_add(&request->sites, site, err);
    }
    if (!colon && (is_source(text) || strpbrk(text, "*?[") || (slash && !strchr(slash, '.'))))
        return read_files(request, text, err);
    return error_set(err, ERROR_INVALID,
                     "there is no such file, and it is not FUNCTION, FILE:FUNCTION, FILE:LINE, "
                     "a source file, a folder or a glob");
}

static bool read_request(struct target_request *request, struct error *err)
{
    const char *what = request->what;
    struct span words = utf8_trim(what);
    struct stat status = {0};

    if (span_length(words) == 0 || strlen(what) >= PATH_MAX)
        return error_set(err, ERROR_INVALID, "it is empty, or longer than a path");
    if (strcmp(what, "-") != 0 && stat(what, &status) != 0) {
        if (errno == EACCES)
            return error_from_errno(err, "cannot open it");
        return read_words(
            request, path_format("%.*s", (int)span_length(words), what + words.start).text, err);
    }
    if (S_ISDIR(status.st_mode))
        return read_folder(request, what, err);
    if (is_source(what))
        return read_files(request, what, err);
    request->is_report = true;
    return sites_read_report(&request->sites, what, err);
}

bool target_set_read(struct target_set *set, const char *what, struct error *err)
{
    struct target_request *requests = memory_grow(set->requests, &set->request_capacity,
                                                  set->request_count + 1, sizeof *requests, err);

    if (!requests)
        return false;
    set->requests = requests;

    struct target_request *request = &requests[set->request_count];
    *request = (struct target_request){.what = what};
    if (!read_request(request, err)) {
        sites_release(&request->sites);
        return error_prefix(err, "--for %.200s", what);
    }
    set->request_count++;
    return true;
}

void target_set_release(struct target_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        free(set->list[i].function);
        free(set->list[i].file);
    }
    for (size_t i = 0; i < set->request_count; i++)
        sites_release(&set->requests[i].sites);
    free(set->list);
    free(set->requests);
    *set = (struct target_set){0};
}
