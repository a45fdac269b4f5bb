/* Holds the sites of each --for to the functions and files that coverage has. */
#include "syzencoder/reach/target_set.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "target_request.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* No other function fits between a block and a line this near, as braces and a head lie between. */
enum { NEAR_LINES = 3 };

struct resolver {
    struct target_set *set;
    const struct function_table *table;
    struct strings files, folders; /* of the table's own places */
    uint32_t *first_in_file;       /* [files] */
    uint32_t *next_in_file;        /* [places] */
    struct strings keys;           /* of the set's list */

    struct target_request *request;
    size_t functions; /* that it has named so far, new or not */
    bool has_file;    /* that stands in for functions */
    char cause[400];  /* why the last site named none */
};

static bool index_files(struct resolver *r, struct error *err)
{
    const struct function_table *table = r->table;

    r->first_in_file = memory_new(2 * table->place_count, sizeof *r->first_in_file, err);
    if (!r->first_in_file)
        return false;
    r->next_in_file = r->first_in_file + table->place_count;
    memset(r->first_in_file, 0xff, table->place_count * sizeof *r->first_in_file);
    for (uint32_t at = (uint32_t)table->place_count, file, unused; at-- > 0;) {
        const char *path = function_table_place_name(table, at);
        size_t size = function_table_place_file(table, at).end;
        const char *slash = memrchr(path, '/', size);

        if (!function_table_place_is_own(table, at))
            continue;
        if (!strings_add(&r->files, path, size, &file, err) ||
            (slash && !strings_add(&r->folders, path, (size_t)(slash - path), &unused, err)))
            return false;
        r->next_in_file[at] = r->first_in_file[file];
        r->first_in_file[file] = at;
    }
    return true;
}

static bool is_rooted(const char *path)
{
    return path_is_from_kernel_root(path, strlen(path));
}

static bool has(const struct strings *strings, const char *text, size_t size)
{
    return strings_find(strings, text, size) != HASH_ABSENT;
}

/*
 * Leaves out the path of the kernel's tree. Its own folders may be called net or kernel too, so the
 * longest end whose folder coverage has goes first. Those of arch/ repeat the names at the top.
 */
static const char *skip_root(const struct resolver *r, const char *path)
{
    const char *guess = NULL;

    path += strncmp(path, "./", 2) == 0 ? 2 : 0;
    if (r->request->is_rooted || is_rooted(path) || has(&r->files, path, strlen(path)))
        return path;
    for (const char *end = path, *last = memrchr(path, '/', strcspn(path, "*?["));
         (end = strchr(end, '/'));) {
        end++;
        if (has(&r->files, end, strlen(end)) || has(&r->folders, end, strlen(end)) ||
            (last && end <= last && has(&r->folders, end, (size_t)(last - end))) ||
            starts_with(end, "arch/") || starts_with(end, "drivers/"))
            return end;
        guess = !guess && is_rooted(end) ? end : guess;
    }
    return guess ? guess : path;
}

static bool is_typed(const struct resolver *r, const struct site *site)
{
    return !r->request->is_report && (site->kind != SITE_FUNCTION || site->first_line == 0);
}

/* A path may be the end of a file's, unless it is a whole one. Of a copy, only the name counts. */
static bool names_file(const struct resolver *r, const struct site *site, const char *path,
                       const char *file, size_t size)
{
    bool is_whole = has(&r->files, path, strlen(path)) ||
                    ((r->request->is_rooted || (r->request->is_report && is_rooted(path))) &&
                     path_is_from_kernel_root(file, size));

    if (!is_whole && !is_typed(r, site) && !is_rooted(path) && strchr(path, '/'))
        path = strrchr(path, '/') + 1;
    return is_whole ? size == strlen(path) && memcmp(path, file, size) == 0
                    : function_file_matches(file, size, path, strlen(path));
}

/* Copies the names. */
static bool add_target(struct resolver *r, struct code_target target, struct error *err)
{
    struct target_set *set = r->set;
    struct file_path key = path_format("%s:%s", target.function ? target.function : "",
                                       target.file ? target.file : "");
    struct code_target *list =
        memory_grow(set->list, &set->capacity, set->count + 1, sizeof *list, err);
    uint32_t number;

    if (!list)
        return false;
    set->list = list;
    r->functions += target.function != NULL;
    if (!strings_add(&r->keys, key.text, strlen(key.text), &number, err))
        return false;
    if (number < set->count) {
        list[number].definitions += target.definitions;
        return true;
    }

    struct code_target *copy = &list[set->count++];
    *copy = target;
    copy->what = r->request->what;
    copy->function = target.function ? memory_format(err, "%s", target.function) : NULL;
    copy->file = target.file ? memory_format(err, "%s", target.file) : NULL;
    return !copy->function == !target.function && !copy->file == !target.file;
}

static bool add_place(struct resolver *r, const struct site *site, uint32_t place,
                      struct error *err)
{
    const struct function_table *table = r->table;
    uint32_t id = table->places[place].function;
    struct file_path own = path_format("%.*s", (int)function_table_place_file(table, place).end,
                                       function_table_place_name(table, place));

    return add_target(
        r,
        (struct code_target){table->list[id].name, own.text, .frame = site->frame, .id = id,
                             .place = function_table_has_namesakes(table, id) ? place : HASH_ABSENT,
                             .definitions = site->definitions},
        err);
}

/* Coverage without inlined functions has a system call under the name of its wrapper. */
static uint32_t find_function(const struct function_table *table, const char *name)
{
    static const char *const wrappers[] = {"__se_", "__x64_", "__arm64_", "__ia32_"};
    uint32_t id = strings_find(&table->names, name, strlen(name));
    bool is_call = starts_with(name, "__do_sys_") || starts_with(name, "__do_compat_sys_");

    for (size_t i = 0; is_call && id == HASH_ABSENT && i < COUNT_OF(wrappers); i++) {
        struct file_path wrapper = path_format("%s%s", wrappers[i], name + strlen("__do_"));

        id = strings_find(&table->names, wrapper.text, strlen(wrapper.text));
    }
    return id;
}

static bool warn_of_spelling(const struct resolver *r, const char *name, struct error *err)
{
    struct buffer near = {0};

    function_table_suggest(r->table, name, &near);

    bool ok = buffer_check(&near, err);
    if (ok && near.data)
        log_warning("--for %s: the coverage has no such function; near spellings: %s",
                    r->request->what, near.data);
    buffer_release(&near);
    return ok;
}

static bool resolve_function(struct resolver *r, const struct site *site, struct error *err)
{
    const struct function_table *table = r->table;
    const char *path = site->file ? skip_root(r, site->file) : NULL;
    const char *old_path = site->old_file ? skip_root(r, site->old_file) : NULL;
    uint32_t id = find_function(table, site->function), namesake = HASH_ABSENT;
    uint32_t at = id == HASH_ABSENT ? id : table->list[id].places;
    bool ok = true;
    size_t before = r->functions;

    for (; ok && at != HASH_ABSENT; at = table->places[at].next) {
        const char *file = function_table_place_name(table, at);
        size_t size = function_table_place_file(table, at).end;

        if (!function_table_place_is_own(table, at))
            continue;
        namesake = at;
        if (!path || names_file(r, site, path, file, size) ||
            (old_path && names_file(r, site, old_path, file, size)))
            ok = add_place(r, site, at, err);
    }
    if (!ok || r->functions > before)
        return ok;
    if (is_typed(r, site) && namesake != HASH_ABSENT)
        log_warning("--for %s: the coverage has that name only in other files, as %s",
                    r->request->what, function_table_place_name(table, namesake));
    if (is_typed(r, site) && id == HASH_ABSENT && !warn_of_spelling(r, site->function, err))
        return false;
    id = namesake == HASH_ABSENT ? id : HASH_ABSENT;
    return add_target(
        r,
        (struct code_target){id == HASH_ABSENT ? site->function : table->list[id].name,
                             (char *)path, .frame = site->frame, .id = id, .place = HASH_ABSENT,
                             .definitions = site->definitions},
        err);
}

/* Returns true, as a site that names no function fails nothing yet. */
PRINTF_LIKE(2) static bool set_cause(struct resolver *r, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(r->cause, sizeof r->cause, format, arguments);
    va_end(arguments);
    return true;
}

static bool blame_files(struct resolver *r, const char *path)
{
    const char *nearest = NULL;
    size_t best = SIZE_MAX;

    if (r->files.index.count == 0)
        return set_cause(
            r, "no coverage with files was given, such as a manager's /coverprogs?jsonl=1");

    const struct strings *known = strchr(path, '.') ? &r->files : &r->folders;
    for (uint32_t i = 0; i < known->index.count && !r->request->is_report; i++) {
        const char *name = strings_get(known, i, NULL);
        size_t distance = name_nearness(path, name);

        nearest = distance < best ? name : nearest;
        best = min_size(best, distance);
    }
    return set_cause(r, "the coverage has nothing in %.150s%s%.150s", path,
                     nearest ? "; a near spelling: " : "", nearest ? nearest : "");
}

/* The symbolizer gives some blocks of an inlined function to its caller, whose lines then take in
 * others. */
static bool has_sound_lines(const struct resolver *r, uint32_t file,
                            const struct function_place *place)
{
    for (uint32_t at = r->first_in_file[file]; at != HASH_ABSENT; at = r->next_in_file[at]) {
        const struct function_place *other = &r->table->places[at];

        if (other->first_line > place->first_line && other->last_line < place->last_line)
            return false;
    }
    return place->first_line > 0;
}

static bool add_at_lines(struct resolver *r, const struct site *site, uint32_t file, size_t slack,
                         struct error *err)
{
    for (uint32_t at = r->first_in_file[file]; at != HASH_ABSENT; at = r->next_in_file[at]) {
        const struct function_place *place = &r->table->places[at];

        if (place->first_line <= site->last_line + slack &&
            site->first_line <= place->last_line + slack && has_sound_lines(r, file, place) &&
            !add_place(r, site, at, err))
            return false;
    }
    return true;
}

static bool blame_lines(struct resolver *r, uint32_t file, uint32_t line)
{
    const char *nearest = NULL;
    long best = LONG_MAX;

    for (uint32_t at = r->first_in_file[file]; at != HASH_ABSENT; at = r->next_in_file[at]) {
        const struct function_place *place = &r->table->places[at];
        long above = labs((long)place->first_line - line),
             below = labs((long)place->last_line - line);

        if (place->first_line > 0 && (above < best || below < best)) {
            nearest = r->table->list[place->function].name;
            best = above < below ? above : below;
        }
    }
    if (!nearest)
        return set_cause(r, "the coverage has no lines");
    return set_cause(
        r,
        "the coverage does not tell which function has line %u; %.200s has a block %ld lines away",
        line, nearest, best);
}

static bool resolve_lines(struct resolver *r, const struct site *site, struct error *err)
{
    const char *path = skip_root(r, site->old_file ? site->old_file : site->file);
    uint32_t file = strings_find(&r->files, path, strlen(path));
    size_t before = r->functions, size;

    for (uint32_t i = 0, count = file == HASH_ABSENT ? (uint32_t)r->files.index.count : 0;
         i < count; i++) {
        const char *name = strings_get(&r->files, i, &size);

        if (!names_file(r, site, path, name, size))
            continue;
        if (file != HASH_ABSENT) {
            set_cause(r, "%.100s may be %.100s or %.100s", path, strings_get(&r->files, file, NULL),
                      name);
            return !is_typed(r, site) ||
                   error_set(err, ERROR_INVALID, "--for %.100s: %s", r->request->what, r->cause);
        }
        file = i;
    }
    if (file == HASH_ABSENT)
        return blame_files(r, path);
    if (!add_at_lines(r, site, file, 0, err) ||
        (r->functions == before && !add_at_lines(r, site, file, NEAR_LINES, err)))
        return false;
    return r->functions > before || blame_lines(r, file, site->first_line);
}

/* A folder takes in all under it, and ** passes slashes. With `anywhere`, it may start at any
 * folder. */
static bool glob_matches(const char *glob, const char *file, bool anywhere)
{
    int flags = FNM_LEADING_DIR | (strstr(glob, "**") ? 0 : FNM_PATHNAME);

    for (; fnmatch(glob, file, flags) != 0; file++) {
        if (!anywhere || !(file = strchr(file, '/')))
            return false;
    }
    return true;
}

static bool add_in_files(struct resolver *r, const struct site *site, const char *glob,
                         bool anywhere, struct error *err)
{
    for (uint32_t file = 0; file < r->files.index.count; file++) {
        if (!glob_matches(glob, strings_get(&r->files, file, NULL), anywhere))
            continue;
        for (uint32_t at = r->first_in_file[file]; at != HASH_ABSENT; at = r->next_in_file[at]) {
            if (!add_place(r, site, at, err))
                return false;
        }
    }
    return true;
}

static bool resolve_files(struct resolver *r, const struct site *site, struct error *err)
{
    struct file_path whole = path_format("%s", site->file);
    size_t before = r->functions;

    for (size_t end = strlen(whole.text); end > 1 && whole.text[end - 1] == '/';)
        whole.text[--end] = '\0';

    const char *glob = *whole.text ? skip_root(r, whole.text) : "*";
    if (strpbrk(site->file, "*?[") && !strpbrk(site->file, "/.")) {
        for (size_t id = 0; id < r->table->count; id++) {
            const struct function *known = &r->table->list[id];
            char *name = known->name;

            if ((known->programs > 0 || known->places != HASH_ABSENT) &&
                fnmatch(glob, name, 0) == 0 &&
                !resolve_function(r, &(struct site){SITE_FUNCTION, .function = name}, err))
                return false;
        }
        return set_cause(r, "the coverage has no function with such a name");
    }
    return add_in_files(r, site, glob, false, err) &&
           (r->functions > before || r->request->is_rooted ||
            add_in_files(r, site, glob, true, err)) &&
           (r->functions > before || blame_files(r, glob));
}

static bool resolve_site(struct resolver *r, const struct site *site, struct error *err)
{
    switch (site->kind) {
    case SITE_FUNCTION: /* or a folder at the top, such as io_uring */
        if (!site->file && is_typed(r, site) &&
            find_function(r->table, site->function) == HASH_ABSENT &&
            is_rooted(path_format("%s/", site->function).text))
            return resolve_files(r, &(struct site){SITE_FILES, .file = site->function}, err);
        return resolve_function(r, site, err);
    case SITE_LINES:
        return resolve_lines(r, site, err);
    case SITE_FILES:
        return resolve_files(r, site, err);
    default:
        if (!path_is_c(site->file))
            return set_cause(r, "it is not C");
        return site->first_line == 0
                   ? set_cause(r, "none of its lines changes")
                   : set_cause(r, "the code at line %u is outside any function", site->first_line);
    }
}

/* Takes the sites of one file, and tells what they left unnamed. The file stands in if that is all.
 */
static bool resolve_file(struct resolver *r, const struct site *first, const struct site *end,
                         struct error *err)
{
    const char *what = r->request->what;
    const struct site *unnamed = NULL;
    size_t before = r->functions;
    char cause[sizeof r->cause];

    for (const struct site *site = first; site < end; site++) {
        size_t count = r->functions;

        if (!resolve_site(r, site, err))
            return false;
        /* A function without a name matters more than a line outside any. */
        if (r->functions > count ||
            (unnamed && (unnamed->kind == SITE_LINES || site->kind != SITE_LINES)))
            continue;
        unnamed = site;
        memcpy(cause, r->cause, sizeof cause);
    }
    if (!unnamed)
        return true;

    const char *path = skip_root(r, first->file ? first->file : "");
    bool is_file = path_is_c(path) && !strpbrk(path, "*?["), is_named = r->functions > before;
    memcpy(r->cause, cause, sizeof cause);
    r->has_file |= is_file;
    if (r->request->is_report)
        log_write(is_named && unnamed->kind == SITE_OUTSIDE ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING,
                  "--for %s: %s in %s names no function: %s", what,
                  is_named ? "a change" : "the change", path, cause);
    else if (!is_named && is_file && r->set->files_suffice)
        log_warning("--for %s names no function, so the file stands for it: %s", what, cause);
    return is_named || !is_file ||
           add_target(
               r,
               (struct code_target){.file = (char *)path, .id = HASH_ABSENT, .place = HASH_ABSENT},
               err);
}

static bool resolve_sites(struct resolver *r, size_t start, struct error *err)
{
    const struct sites *sites = &r->request->sites;
    const struct site *first = sites->list + start, *last = sites->list + sites->count;

    for (const struct site *end = first; first < last; first = end) {
        for (end++; end < last && first->file && end->file && strcmp(end->file, first->file) == 0;)
            end++;
        if (!resolve_file(r, first, end, err))
            return false;
    }
    return true;
}

static bool resolve_request(struct resolver *r, struct error *err)
{
    struct target_request *request = r->request;
    size_t count = request->sites.count;

    r->functions = 0;
    r->has_file = false;
    if (!resolve_sites(r, 0, err))
        return false;
    /* Most of a tree's source is in no one kernel, so it comes only after coverage. */
    if (r->functions == 0 && !r->has_file &&
        !(target_request_read_tree(request, err) && resolve_sites(r, count, err)))
        return false;
    if (r->functions > 0 || (r->has_file && r->set->files_suffice))
        return true;
    return error_set(err, ERROR_INVALID, "--for %.100s names no function: %s", request->what,
                     request->is_report && !r->has_file ? "it changes no C file" : r->cause);
}

bool target_set_resolve(struct target_set *set, const struct function_table *known,
                        struct error *err)
{
    struct resolver r = {set, .table = known};
    bool ok = index_files(&r, err);

    for (size_t i = 0; ok && i < set->request_count; i++) {
        r.request = &set->requests[i];
        ok = resolve_request(&r, err);
    }
    strings_release(&r.files);
    strings_release(&r.folders);
    strings_release(&r.keys);
    free(r.first_in_file);
    return ok;
}
