#include "store_private.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/results/line.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define READ_WRITE     (O_RDWR | O_CREAT)
#define MOST_UNWRITTEN (64 * KIB)

/* Drops all that follows `size`, and leaves the descriptor there. */
static bool cut_part(const struct store_file *part, off_t size, struct error *err)
{
    int fd = fileno(part->file);

    return (ftruncate(fd, size) == 0 && lseek(fd, size, SEEK_SET) == size) ||
           error_from_errno(err, "cannot write %s", part->path);
}

/* Rewrites the header of the .npy file, if there is one. The file's offset stays. */
static bool write_shape(const struct store *store, struct error *err)
{
    const struct store_file *rows = &store->parts[STORE_ROWS];
    char header[NPY_HEADER_SIZE + 1];

    if (!rows->path)
        return true;
    npy_header_of(header, store->count, store->width);
    return pwrite(fileno(rows->file), header, NPY_HEADER_SIZE, 0) == NPY_HEADER_SIZE ||
           error_from_errno(err, "cannot write %s", rows->path);
}

static bool cut_results(struct store *store, off_t lines_size, struct error *err)
{
    off_t rows_size = (off_t)(NPY_HEADER_SIZE + store->count * store->width * sizeof(float));

    return cut_part(&store->parts[STORE_LINES], lines_size, err) &&
           (!store_has(store, STORE_ROWS) || cut_part(&store->parts[STORE_ROWS], rows_size, err)) &&
           write_shape(store, err);
}

static void copy_mode(int to, const struct store_file *from)
{
    struct stat status;

    if (from->file && fstat(fileno(from->file), &status) == 0)
        fchmod(to, status.st_mode & ACCESSPERMS);
}

/* Gives the store a new journal, with these entries. */
static bool replace_journal(struct store *store, const struct buffer *entries, struct error *err)
{
    struct store_file *journal = &store->parts[STORE_JOURNAL];
    struct staged_file staged = {.fd = -1};
    struct buffer text = {.failed = entries->failed};

    journal_write_header(&text, store->settings);
    buffer_append(&text, entries->data, entries->size);

    bool ok =
        buffer_check(&text, err) && file_stage(&staged, journal->path, text.data, text.size, err);
    if (ok)
        copy_mode(staged.fd, journal);
    ok = ok && file_publish(&staged, journal->path, err);
    file_unstage(&staged);
    buffer_release(&text);
    return ok && store_open_part(journal, O_RDWR | O_APPEND, err);
}

/* Empty the results first: a crash must not leave the old ones under the new settings. */
static bool start_afresh(struct store *store, struct error *err)
{
    return cut_results(store, 0, err) && replace_journal(store, &(struct buffer){0}, err);
}

struct resumption {
    struct store *store;
    struct store_scan scan;
    struct saved_line line;
    struct buffer upgraded; /* an older journal's entries, in today's format */
    off_t lines_size, journal_size;
};

static bool note_saved(void *data, const struct journal_result *result, struct error *err)
{
    struct resumption *resumption = data;
    struct store *store = resumption->store;

    resumption->lines_size += (off_t)result->line_size;
    resumption->journal_size = ftello(store->parts[STORE_JOURNAL].file);
    if (resumption->scan.version < JOURNAL_VERSION)
        journal_write_entry(&resumption->upgraded, result);
    return saved_line_read(&resumption->line, result->line, result->line_size, false, err) &&
           saved_set_add(&store->saved, &result->key, resumption->line.origin.source, err);
}

/* A killed run leaves its first result whole or unlisted, and at most one line that is unlisted. */
static bool check_ending(const struct store *store, const struct store_scan *scan,
                         struct error *err)
{
    const char *journal = store->parts[STORE_JOURNAL].path;

    if (scan->ending == SCAN_DAMAGED && scan->count == 0)
        return error_set(err, ERROR_INVALID, "it is not what %s describes", journal);
    if (scan->unlisted > 1)
        return error_set(err, ERROR_INVALID, "the last %zu lines of %s are not listed in %s",
                         scan->unlisted, store->parts[STORE_LINES].path, journal);
    if (scan->ending != SCAN_END)
        log_warning("result %zu is torn or damaged: it and those after it are made again",
                    scan->count + 1);
    return true;
}

static bool keep_whole_results(struct store *store, int version, struct error *err)
{
    const struct store_file *journal = &store->parts[STORE_JOURNAL];
    struct resumption run = {store, {.version = version}, .journal_size = ftello(journal->file)};
    bool ok =
        store_scan(store, &run.scan, note_saved, &run, err) && check_ending(store, &run.scan, err);

    store->count = run.scan.count;
    ok = ok && cut_results(store, run.lines_size, err) &&
         (version < JOURNAL_VERSION ? replace_journal(store, &run.upgraded, err)
                                    : cut_part(journal, run.journal_size, err));
    saved_line_release(&run.line);
    buffer_release(&run.upgraded);
    return ok;
}

static bool is_still_named(const struct store_file *part)
{
    struct stat opened, named;

    return fstat(fileno(part->file), &opened) == 0 && stat(part->path, &named) == 0 &&
           file_is_same(&opened, &named);
}

/* A file system without locks is no reason to refuse. An update may just have replaced the file. */
static bool open_and_lock(struct store *store, struct error *err)
{
    struct store_file *named = store_main_part(store), *lines = &store->parts[STORE_LINES];

    if ((named != lines && !store_open_part(lines, READ_WRITE, err)) ||
        !store_open_part(named, READ_WRITE, err))
        return false;

    bool taken = flock(fileno(named->file), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    return (!taken && is_still_named(named) && is_still_named(lines)) ||
           error_set(err, ERROR_BUSY, "another process is writing %s", named->path);
}

static bool is_there(const struct store *store, enum store_part part)
{
    return store_has(store, part) && access(store->parts[part].path, F_OK) == 0;
}

/*
 * Several files cannot be replaced at once. So a replacement is made and moved in the order of its
 * parts, and a staged journal without staged lines means that it is whole and half moved.
 */
static bool is_half_moved(const struct store *staged)
{
    return is_there(staged, STORE_JOURNAL) && !is_there(staged, STORE_LINES);
}

static bool move_parts(struct store *from, const struct store *to, struct error *err)
{
    for (size_t i = 0; i < STORE_PARTS; i++) {
        struct store_file *part = &from->parts[i];

        if (is_there(from, i) &&
            !((part->file || store_open_part(part, O_RDWR, err)) &&
              file_commit(fileno(part->file), part->path, to->parts[i].path, err)))
            return false;
    }
    return true;
}

void store_unstage(struct store *staged)
{
    bool unwanted = store_has(staged, STORE_JOURNAL) && !is_half_moved(staged);

    for (size_t i = STORE_PARTS; unwanted && i-- > 0;) {
        if (is_there(staged, i))
            unlink(staged->parts[i].path);
    }
    store_release(staged);
}

bool store_stage(struct store *staged, struct store *store, struct error *err)
{
    *staged = (struct store){.settings = json_incref(store->settings), .width = store->width};
    if (!store_name(staged, store_main_part(store)->path, STAGED_SUFFIX, err) ||
        !open_and_lock(staged, err) || !start_afresh(staged, err))
        return false;
    for (size_t i = 0; i < STORE_PARTS; i++) {
        if (store_has(store, i))
            copy_mode(fileno(staged->parts[i].file), &store->parts[i]);
    }
    return true;
}

bool store_publish(struct store *staged, const struct store *store, struct error *err)
{
    return store_flush(staged, err) && move_parts(staged, store, err);
}

/* Locks the store, and completes or discards a replacement that a crash left. */
static bool take_over(struct store *store, const char *path, struct error *err)
{
    struct store staged = {0};

    if (!store_name(store, path, "", err) || !open_and_lock(store, err))
        return false;

    bool ok = store_name(&staged, path, STAGED_SUFFIX, err), moves = is_half_moved(&staged);
    ok = ok && (!moves || move_parts(&staged, store, err));
    store_unstage(&staged);
    return ok && (!moves || open_and_lock(store, err));
}

/* Moves the store to the first free name of old1-NAME, old2-NAME and so on, and starts again. */
static bool set_aside(struct store *store, const char *path, struct error *err)
{
    const char *name = basename(path);
    char other[PATH_MAX + 32];
    struct store aside = {0};
    size_t number = 0;

    do
        snprintf(other, sizeof other, "%.*sold%zu-%s", (int)(name - path), path, ++number, name);
    while (access(other, F_OK) == 0);

    bool ok = store_name(&aside, other, "", err) && move_parts(store, &aside, err);
    store_release(&aside);
    if (ok)
        log_warning("%s starts again, as this release computes such results differently; the old "
                    "ones are now in %s",
                    path, other);
    return ok && open_and_lock(store, err) && start_afresh(store, err);
}

static bool resume(struct store *store, const char *path, struct error *err)
{
    struct store_file *journal = &store->parts[STORE_JOURNAL];
    int version;

    if (!is_there(store, STORE_JOURNAL))
        return error_set(err, ERROR_INVALID, "there is no %s to say what made it", journal->path);
    if (!store_open_part(journal, O_RDWR, err))
        return false;

    json_t *saved = journal_read_header(journal->file, journal->path, &version, err);
    bool ok = saved && (journal_is_outdated(saved, store->settings)
                            ? set_aside(store, path, err)
                            : journal_check(saved, store->settings, err) &&
                                  keep_whole_results(store, version, err));
    json_decref(saved);
    return ok;
}

static bool is_at_most(const struct store_file *part, off_t size)
{
    struct stat status;

    return fstat(fileno(part->file), &status) == 0 && status.st_size <= size;
}

/* A pipe or a device, which has no journal. */
static bool open_stream(struct store *store, const char *path, struct error *err)
{
    struct store_file *lines = &store->parts[STORE_LINES];

    if (store_is_npy(path))
        return error_set(err, ERROR_INVALID, "%s must be a regular file", path);
    lines->path = memory_format(err, "%s", path ? path : "the output");
    lines->file = path ? NULL : stdout;
    if (!lines->path || (path && !store_open_part(lines, O_WRONLY, err)))
        return false;
    store->is_terminal = isatty(fileno(lines->file));
    return true;
}

bool store_open(struct store *store, const struct store_options *options, struct error *err)
{
    const char *path = options->path;
    struct stat status;

    if (!path || (stat(path, &status) == 0 && !S_ISREG(status.st_mode)))
        return open_stream(store, path, err);
    store->settings = json_incref(options->settings);
    store->width = store_is_npy(path) ? options->width : 0;
    if (!take_over(store, path, err))
        return false;
    if (options->overwrite || (is_at_most(&store->parts[STORE_LINES], 0) &&
                               is_at_most(store_main_part(store), NPY_HEADER_SIZE)))
        return start_afresh(store, err);
    return resume(store, path, err) ||
           error_prefix(err, "cannot add to %s (--overwrite starts it again)", path);
}

bool store_append(struct store *store, const struct journal_result *result, struct error *err)
{
    struct buffer *lines = &store->parts[STORE_LINES].unwritten;
    struct buffer *rows = &store->parts[STORE_ROWS].unwritten;

    buffer_append(lines, result->line, result->line_size);
    buffer_append(rows, result->row, store->width * sizeof(float));
    if (store_has(store, STORE_JOURNAL))
        journal_write_entry(&store->parts[STORE_JOURNAL].unwritten, result);
    store->count++;
    return (store->count > 1 && !store->is_terminal && lines->size + rows->size < MOST_UNWRITTEN) ||
           store_write(store, err);
}

/*
 * The journal goes first, so that lines which it does not list are known to be someone else's. But
 * the first result goes before its entry, so that a file that starts otherwise is known for theirs.
 */
bool store_write(struct store *store, struct error *err)
{
    bool ok = true, wrote = false;

    for (size_t i = 0; i < STORE_PARTS; i++)
        ok = ok && buffer_check(&store->parts[i].unwritten, err);
    for (size_t i = 0; i < STORE_PARTS; i++) {
        struct store_file *part = &store->parts[store->count == 1 ? i : STORE_PARTS - 1 - i];
        struct buffer *bytes = &part->unwritten;

        if (ok && bytes->size > 0)
            ok = wrote = file_write(fileno(part->file), part->path, bytes->data, bytes->size, err);
        buffer_truncate(bytes, 0);
    }
    return ok && (!wrote || write_shape(store, err));
}

bool store_flush(struct store *store, struct error *err)
{
    if (!store_write(store, err))
        return false;
    for (size_t i = 0; i < STORE_PARTS && store_has(store, STORE_JOURNAL); i++) {
        if (store_has(store, i) && fsync(fileno(store->parts[i].file)) != 0)
            return error_from_errno(err, "cannot write %s", store->parts[i].path);
    }
    return true;
}

void store_release(struct store *store)
{
    for (struct store_file *part = store->parts; part < store->parts + STORE_PARTS; part++) {
        if (part->file && part->file != stdout)
            fclose(part->file);
        free(part->path);
        buffer_release(&part->unwritten);
    }
    json_decref(store->settings);
    saved_set_release(&store->saved);
    *store = (struct store){0};
}
