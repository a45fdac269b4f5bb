#include "syzencoder/search/store.h"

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

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define NPY_FLOAT "<f4"
#else
#define NPY_FLOAT ">f4"
#endif

/* Room for one result as it is read back. */
struct saved_result {
    char *line;
    size_t capacity;
    float *row;
};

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
    return store_has(store, STORE_ROWS) ? store->width * sizeof(float) : 0;
}

/* Rewrites the header of the .npy file, if there is one. The file's offset stays. */
static bool update_shape(const struct store *store, struct error *err)
{
    enum { PREFIX_SIZE = 10, TEXT_SIZE = NPY_HEADER_SIZE - PREFIX_SIZE };
    const struct store_file *rows = &store->parts[STORE_ROWS];
    char header[NPY_HEADER_SIZE + 1] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, TEXT_SIZE, 0};
    char text[TEXT_SIZE];

    if (!rows->path)
        return true;
    snprintf(text, sizeof text,
             "{'descr': '" NPY_FLOAT "', 'fortran_order': False, 'shape': (%zu, %zu), }",
             store->count, store->width);
    snprintf(header + PREFIX_SIZE, TEXT_SIZE + 1, "%-*s\n", TEXT_SIZE - 1, text);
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

/* The size of the next result's line, or 0 if the result is not as the journal has it. */
static size_t read_back(struct store *store, struct saved_result *result, uint32_t expected)
{
    ssize_t size = getline(&result->line, &result->capacity, store->parts[STORE_LINES].file);
    FILE *rows = store->parts[STORE_ROWS].file;

    if (size <= 0 || (rows && fread(result->row, row_size(store), 1, rows) != 1))
        return 0;
    return journal_checksum(result->line, (size_t)size, result->row, row_size(store)) == expected
               ? (size_t)size
               : 0;
}

/* A killed run leaves at most one line that the journal lacks. More mean that another program
 * wrote. */
static bool check_nothing_follows(struct store *store, struct saved_result *result,
                                  struct error *err)
{
    const struct store_file *lines = &store->parts[STORE_LINES];
    size_t extra = 0;

    while (getline(&result->line, &result->capacity, lines->file) > 0)
        extra++;
    return extra <= 1 ||
           error_set(err, ERROR_INVALID, "the last %zu lines of %s are not listed in %s", extra,
                     lines->path, store->parts[STORE_JOURNAL].path);
}

static bool keep_whole_results(struct store *store, struct saved_result *result, struct error *err)
{
    const struct store_file *journal = &store->parts[STORE_JOURNAL];
    off_t lines_size = 0, journal_size = ftello(journal->file);
    bool damaged = false;

    for (struct journal_entry entry; journal_read(journal->file, &entry); store->count++) {
        size_t size = read_back(store, result, entry.checksum);

        if (size == 0 && store->count == 0)
            return error_set(err, ERROR_INVALID, "it is not what %s describes", journal->path);
        if (size == 0) {
            log_warning("result %zu is damaged: it and those after it are made again",
                        store->count + 1);
            damaged = true;
            break;
        }
        if (!journal_set_add(&store->saved, entry.key, err))
            return false;
        lines_size += (off_t)size;
        journal_size = ftello(journal->file);
    }
    if (!damaged && ftello(journal->file) > journal_size) {
        log_warning("%s is torn: the results after number %zu are made again", journal->path,
                    store->count);
        damaged = true;
    }
    if (!damaged && !check_nothing_follows(store, result, err))
        return false;
    journal_set_sort(&store->saved);
    return cut_part(journal, journal_size, err) && cut_results(store, lines_size, err);
}

static bool store_resume(struct store *store, json_t *settings, struct error *err)
{
    struct store_file *journal = &store->parts[STORE_JOURNAL];

    if (access(journal->path, F_OK) != 0)
        return error_set(err, ERROR_INVALID, "there is no %s to say what made it", journal->path);
    if (store_has(store, STORE_ROWS))
        fseeko(store->parts[STORE_ROWS].file, NPY_HEADER_SIZE, SEEK_SET);

    struct saved_result result = {.row = memory_new(store->width, sizeof(float), err)};
    bool ok = result.row && open_part(journal, 0, err) &&
              journal_check(journal->file, journal->path, settings, err) &&
              keep_whole_results(store, &result, err);
    free(result.line);
    free(result.row);
    return ok;
}

/* Empty the results first: a crash must not leave the old ones under the new settings. */
static bool start_afresh(struct store *store, json_t *settings, struct error *err)
{
    struct store_file *journal = &store->parts[STORE_JOURNAL];

    return cut_results(store, 0, err) && journal_create(journal->path, settings, err) &&
           open_part(journal, O_APPEND, err);
}

static bool lock_part(const struct store_file *part, struct error *err)
{
    /* A file system without locks is no reason to refuse. */
    return flock(fileno(part->file), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           error_set(err, ERROR_BUSY, "another process is writing %s", part->path);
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

    if (!name_part(named, path, "", err) || !open_part(named, O_CREAT, err) ||
        !lock_part(named, err) ||
        !name_part(&store->parts[STORE_JOURNAL], path, JOURNAL_SUFFIX, err))
        return false;
    if (is_npy &&
        !(name_part(lines, path, STORE_IDS_SUFFIX, err) && open_part(lines, O_CREAT, err)))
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

    store->width = options->width;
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

bool store_append(struct store *store, struct journal_key key, const struct buffer *line,
                  const float *row, struct error *err)
{
    const struct store_file *rows = &store->parts[STORE_ROWS],
                            *journal = &store->parts[STORE_JOURNAL];

    if (!buffer_check(line, err) || (rows->path && !write_part(rows, row, row_size(store), err)) ||
        !write_part(&store->parts[STORE_LINES], line->data, line->size, err))
        return false;
    store->count++;
    if (!journal->path)
        return true;

    struct journal_entry entry = {key,
                                  journal_checksum(line->data, line->size, row, row_size(store))};
    return journal_write(fileno(journal->file), journal->path, entry, err) &&
           update_shape(store, err);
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
    journal_set_release(&store->saved);
    *store = (struct store){0};
}
