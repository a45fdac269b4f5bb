#include "store_private.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool name_part(struct store_file *part, const char *path, const char *suffix,
                      struct error *err)
{
    part->path = memory_format(err, "%s%s", path, suffix);
    return part->path != NULL;
}

static bool adopt_descriptor(struct store_file *part, int fd, const char *mode, struct error *err)
{
    part->file = fd >= 0 ? fdopen(fd, mode) : NULL;
    if (part->file)
        return true;
    error_from_errno(err, "cannot open %s", part->path);
    if (fd >= 0)
        close(fd);
    return false;
}

static bool open_part(struct store_file *part, int flags, struct error *err)
{
    return adopt_descriptor(part, open(part->path, O_RDWR | O_CLOEXEC | flags, 0666), "r", err);
}

static bool write_part(const struct store_file *part, const void *bytes, size_t size,
                       struct error *err)
{
    return file_write(fileno(part->file), part->path, bytes, size, err);
}

/* Drops all that follows `size`, and leaves the descriptor there. */
static bool cut_part(const struct store_file *part, off_t size, struct error *err)
{
    int fd = fileno(part->file);

    return (ftruncate(fd, size) == 0 && lseek(fd, size, SEEK_SET) == size) ||
           error_from_errno(err, "cannot write %s", part->path);
}

static size_t row_size(const struct store *store)
{
    return store->width * sizeof(float);
}

/* Rewrites the header of the .npy file, if there is one. The file's offset stays. */
static bool update_shape(const struct store *store, struct error *err)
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
    off_t rows_size = (off_t)(NPY_HEADER_SIZE + store->count * row_size(store));

    return cut_part(&store->parts[STORE_LINES], lines_size, err) &&
           (!store_has(store, STORE_ROWS) || cut_part(&store->parts[STORE_ROWS], rows_size, err)) &&
           update_shape(store, err);
}

/* A killed run leaves at most one line that the journal lacks. More mean that another program
 * wrote. */
static bool check_nothing_follows(const struct store *store, struct store_reader *reader,
                                  struct error *err)
{
    size_t extra = store_reader_skip_lines(reader);

    return extra <= 1 ||
           error_set(err, ERROR_INVALID, "the last %zu lines of %s are not listed in %s", extra,
                     store->parts[STORE_LINES].path, store->parts[STORE_JOURNAL].path);
}

static bool note_saved(struct store *store, const struct journal_result *result, struct error *err)
{
    json_t *origin = origin_of_line(result->line, result->line_size, err);
    bool ok = origin && saved_set_add(&store->saved, result->key, origin, err);

    json_decref(origin);
    return ok;
}

static bool keep_whole_results(struct store *store, struct store_reader *reader, struct error *err)
{
    const struct store_file *journal = &store->parts[STORE_JOURNAL];
    off_t lines_size = 0, journal_size = ftello(journal->file);
    enum store_status status;

    for (; (status = store_reader_next(reader)) == STORE_RESULT; store->count++) {
        if (!note_saved(store, &reader->result, err))
            return false;
        lines_size += (off_t)reader->result.line_size;
        journal_size = ftello(journal->file);
    }
    if (status == STORE_DAMAGED && store->count == 0)
        return error_set(err, ERROR_INVALID, "it is not what %s describes", journal->path);
    if (status == STORE_DAMAGED)
        log_warning("result %zu is damaged: it and those after it are made again",
                    store->count + 1);
    if (status == STORE_TORN)
        log_warning("%s is torn: the results after number %zu are made again", journal->path,
                    store->count);
    if (status == STORE_END && !check_nothing_follows(store, reader, err))
        return false;
    saved_set_sort(&store->saved);
    return cut_part(journal, journal_size, err) && cut_results(store, lines_size, err);
}

static bool store_resume(struct store *store, json_t *settings, struct error *err)
{
    struct store_file *journal = &store->parts[STORE_JOURNAL];

    if (access(journal->path, F_OK) != 0)
        return error_set(err, ERROR_INVALID, "there is no %s to say what made it", journal->path);
    if (!open_part(journal, 0, err))
        return false;

    json_t *saved = journal_read_settings(journal->file, journal->path, &store->version, err);
    struct store_reader reader = {0};
    bool ok = saved && journal_check(saved, settings, err) &&
              store_reader_start(&reader, store, err) && keep_whole_results(store, &reader, err);

    store_reader_release(&reader);
    json_decref(saved);
    return ok;
}

/* Empty the results first: a crash must not leave the old ones under the new settings. */
static bool start_afresh(struct store *store, json_t *settings, struct error *err)
{
    struct store_file *journal = &store->parts[STORE_JOURNAL];

    store->version = JOURNAL_NEWEST;
    return cut_results(store, 0, err) && journal_create(journal->path, settings, err) &&
           open_part(journal, O_APPEND, err);
}

static bool is_still_named(const struct store_file *part)
{
    struct stat opened, named;

    return fstat(fileno(part->file), &opened) == 0 && stat(part->path, &named) == 0 &&
           opened.st_ino == named.st_ino;
}

/* A file system without locks is no reason to refuse. An update may just have replaced the file. */
static bool lock_part(const struct store_file *part, struct error *err)
{
    bool taken = flock(fileno(part->file), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;

    return (!taken && is_still_named(part)) ||
           error_set(err, ERROR_BUSY, "another process is writing %s", part->path);
}

/*
 * Several files cannot be replaced at once. So a replacement is made and moved in this order, and
 * a staged journal without staged lines means that it is whole and half moved.
 */
static const enum store_part staging_order[] = {STORE_LINES, STORE_ROWS, STORE_JOURNAL};

static bool name_staged(struct store *staged, const struct store *store, struct error *err)
{
    for (size_t i = 0; i < STORE_PARTS; i++) {
        if (store_has(store, i) &&
            !name_part(&staged->parts[i], store->parts[i].path, STAGED_SUFFIX, err))
            return false;
    }
    return true;
}

static bool is_there(const struct store *store, enum store_part part)
{
    return store_has(store, part) && access(store->parts[part].path, F_OK) == 0;
}

static bool move_staged(struct store *staged, const struct store *store, struct error *err)
{
    for (size_t i = 0; i < STORE_PARTS; i++) {
        struct store_file *part = &staged->parts[staging_order[i]];

        if (is_there(staged, staging_order[i]) &&
            !((part->file || open_part(part, 0, err)) &&
              file_commit(fileno(part->file), part->path, store->parts[staging_order[i]].path,
                          err)))
            return false;
    }
    return true;
}

static bool is_half_moved(const struct store *staged)
{
    return is_there(staged, STORE_JOURNAL) && !is_there(staged, STORE_LINES);
}

void store_unstage(struct store *staged)
{
    bool unwanted = !is_half_moved(staged);

    for (size_t i = STORE_PARTS; unwanted && i-- > 0;) {
        if (is_there(staged, staging_order[i]))
            unlink(staged->parts[staging_order[i]].path);
    }
    store_release(staged);
}

bool store_stage(struct store *staged, const struct store *store, json_t *settings,
                 struct error *err)
{
    struct store_file *rows = &staged->parts[STORE_ROWS], *lines = &staged->parts[STORE_LINES];
    struct stat status;

    staged->width = store->width;
    if (!name_staged(staged, store, err) || !open_part(lines, O_CREAT, err) ||
        (rows->path && !open_part(rows, O_CREAT, err)) ||
        !lock_part(rows->path ? rows : lines, err) || !start_afresh(staged, settings, err))
        return false;
    for (size_t i = 0; i < STORE_PARTS; i++) {
        if (store_has(store, i) && fstat(fileno(store->parts[i].file), &status) == 0)
            fchmod(fileno(staged->parts[i].file), status.st_mode & ACCESSPERMS);
    }
    return true;
}

bool store_publish(struct store *staged, const struct store *store, struct error *err)
{
    return store_flush(staged, err) && move_staged(staged, store, err);
}

/* Locks the store, and completes or discards a replacement that a crash left. */
static bool take_over(struct store *store, struct store_file *named, struct error *err)
{
    struct store staged = {0};
    bool ok =
        open_part(named, O_CREAT, err) && lock_part(named, err) && name_staged(&staged, store, err);

    if (!ok) {
        store_release(&staged);
        return false;
    }
    if (is_half_moved(&staged))
        ok = move_staged(&staged, store, err);
    store_unstage(&staged);
    if (!ok || is_still_named(named))
        return ok;
    fclose(named->file);
    return open_part(named, O_CREAT, err) && lock_part(named, err);
}

static bool is_at_most(const struct store_file *part, off_t size)
{
    struct stat status;

    return fstat(fileno(part->file), &status) == 0 && status.st_size <= size;
}

static bool open_file(struct store *store, const struct store_options *options, struct error *err)
{
    const char *path = options->path;
    bool is_npy = store_is_npy(path);
    struct store_file *named = &store->parts[is_npy ? STORE_ROWS : STORE_LINES];
    struct store_file *lines = &store->parts[STORE_LINES];

    store->width = is_npy ? options->width : 0;
    if (!name_part(named, path, "", err) ||
        !name_part(&store->parts[STORE_JOURNAL], path, JOURNAL_SUFFIX, err) ||
        (is_npy && !name_part(lines, path, STORE_IDS_SUFFIX, err)) ||
        !take_over(store, named, err) || (is_npy && !open_part(lines, O_CREAT, err)))
        return false;

    if (options->overwrite || (is_at_most(lines, 0) && is_at_most(named, NPY_HEADER_SIZE)))
        return start_afresh(store, options->settings, err);
    store->resumed = true;
    return store_resume(store, options->settings, err);
}

bool store_open(struct store *store, const struct store_options *options, struct error *err)
{
    struct store_file *lines = &store->parts[STORE_LINES];
    const char *path = options->path;
    struct stat status;

    if (!path)
        return name_part(lines, "the output", "", err) &&
               adopt_descriptor(lines, fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w", err);
    if (stat(path, &status) != 0 || S_ISREG(status.st_mode))
        return open_file(store, options, err);
    if (store_is_npy(path))
        return error_set(err, ERROR_INVALID, "%s must be a regular file", path);
    return name_part(lines, path, "", err) &&
           adopt_descriptor(lines, open(path, O_WRONLY | O_CLOEXEC), "w", err);
}

bool store_append(struct store *store, const struct journal_result *result, struct error *err)
{
    const struct store_file *rows = &store->parts[STORE_ROWS],
                            *journal = &store->parts[STORE_JOURNAL];

    if ((rows->path && !write_part(rows, result->row, row_size(store), err)) ||
        !write_part(&store->parts[STORE_LINES], result->line, result->line_size, err))
        return false;
    store->count++;
    return !journal->path ||
           (journal_write(fileno(journal->file), journal->path, store->version, result, err) &&
            update_shape(store, err));
}

bool store_flush(struct store *store, struct error *err)
{
    if (!store_has(store, STORE_JOURNAL))
        return true;
    for (const struct store_file *part = store->parts; part < store->parts + STORE_PARTS; part++) {
        if (part->file && fsync(fileno(part->file)) != 0)
            return error_from_errno(err, "cannot write %s", part->path);
    }
    return true;
}

void store_release(struct store *store)
{
    for (struct store_file *part = store->parts; part < store->parts + STORE_PARTS; part++) {
        if (part->file)
            fclose(part->file);
        free(part->path);
    }
    saved_set_release(&store->saved);
    *store = (struct store){0};
}
