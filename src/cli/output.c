#include "output.h"

#include "npy.h"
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

/* Room for one result as it is read back. */
struct result {
    char *line;
    size_t capacity;
    float *row;
};

static bool name_part(struct output_file *part, const char *path, const char *suffix,
                      struct error *err)
{
    part->path = memory_format(err, "%s%s", path, suffix);
    return part->path != NULL;
}

static bool adopt(struct output_file *part, int fd, const char *mode, struct error *err)
{
    part->file = fd >= 0 ? fdopen(fd, mode) : NULL;
    if (part->file)
        return true;
    error_from_errno(err, "cannot open %s", part->path);
    if (fd >= 0)
        close(fd);
    return false;
}

static bool open_part(struct output_file *part, int flags, struct error *err)
{
    return adopt(part, open(part->path, O_RDWR | O_CLOEXEC | flags, 0666), "r", err);
}

static bool write_part(const struct output_file *part, const void *bytes, size_t size,
                       struct error *err)
{
    return file_write(fileno(part->file), part->path, bytes, size, err);
}

/* Drops all that follows `size`, and leaves the descriptor there. */
static bool cut_part(const struct output_file *part, off_t size, struct error *err)
{
    int fd = fileno(part->file);

    return (ftruncate(fd, size) == 0 && lseek(fd, size, SEEK_SET) == size) ||
           error_from_errno(err, "cannot write %s", part->path);
}

static size_t row_size(const struct output *output)
{
    return output_has(output, OUTPUT_ROWS) ? output->width * sizeof(float) : 0;
}

static bool update_shape(const struct output *output, struct error *err)
{
    const struct output_file *rows = &output->parts[OUTPUT_ROWS];

    return !rows->path ||
           npy_write_header(fileno(rows->file), rows->path, output->count, output->width, err);
}

static bool cut_results(struct output *output, off_t lines_size, struct error *err)
{
    off_t rows_size = (off_t)(NPY_HEADER_SIZE + output->count * row_size(output));

    return cut_part(&output->parts[OUTPUT_LINES], lines_size, err) &&
           (!output_has(output, OUTPUT_ROWS) ||
            cut_part(&output->parts[OUTPUT_ROWS], rows_size, err)) &&
           update_shape(output, err);
}

/* The size of the next result's line, or 0 if the result is not as the journal has it. */
static size_t read_back(struct output *output, struct result *result, uint32_t expected)
{
    ssize_t size = getline(&result->line, &result->capacity, output->parts[OUTPUT_LINES].file);
    FILE *rows = output->parts[OUTPUT_ROWS].file;

    if (size <= 0 || (rows && fread(result->row, row_size(output), 1, rows) != 1))
        return 0;
    return journal_checksum(result->line, (size_t)size, result->row, row_size(output)) == expected
               ? (size_t)size
               : 0;
}

/* A killed run leaves at most one line that the journal lacks. More are somebody else's. */
static bool check_nothing_follows(struct output *output, struct result *result, struct error *err)
{
    const struct output_file *lines = &output->parts[OUTPUT_LINES];
    size_t extra = 0;

    while (getline(&result->line, &result->capacity, lines->file) > 0)
        extra++;
    return extra <= 1 ||
           error_set(err, ERROR_INVALID, "the last %zu lines of %s are not listed in %s", extra,
                     lines->path, output->parts[OUTPUT_JOURNAL].path);
}

static bool keep_whole_results(struct output *output, struct result *result, struct error *err)
{
    const struct output_file *journal = &output->parts[OUTPUT_JOURNAL];
    off_t lines_size = 0, journal_size = ftello(journal->file);
    bool damaged = false;

    for (struct journal_entry entry; journal_read(journal->file, &entry); output->count++) {
        size_t size = read_back(output, result, entry.checksum);

        if (size == 0 && output->count == 0)
            return error_set(err, ERROR_INVALID, "it is not what %s describes", journal->path);
        if (size == 0) {
            log_warning("result %zu is damaged: it and those after it are made again",
                        output->count + 1);
            damaged = true;
            break;
        }
        if (!journal_set_add(&output->saved, entry.key, err))
            return false;
        lines_size += (off_t)size;
        journal_size = ftello(journal->file);
    }
    if (!damaged && ftello(journal->file) > journal_size) {
        log_warning("%s is torn: the results after number %zu are made again", journal->path,
                    output->count);
        damaged = true;
    }
    if (!damaged && !check_nothing_follows(output, result, err))
        return false;
    journal_set_sort(&output->saved);
    return cut_part(journal, journal_size, err) && cut_results(output, lines_size, err);
}

static bool resume(struct output *output, json_t *settings, struct error *err)
{
    struct output_file *journal = &output->parts[OUTPUT_JOURNAL];

    if (access(journal->path, F_OK) != 0)
        return error_set(err, ERROR_INVALID, "there is no %s to say what made it", journal->path);
    if (output_has(output, OUTPUT_ROWS))
        fseeko(output->parts[OUTPUT_ROWS].file, NPY_HEADER_SIZE, SEEK_SET);

    struct result result = {.row = memory_new(output->width, sizeof(float), err)};
    bool ok = result.row && open_part(journal, 0, err) &&
              journal_check(journal->file, journal->path, settings, err) &&
              keep_whole_results(output, &result, err);
    free(result.line);
    free(result.row);
    return ok;
}

/* The results go first: a crash must not leave the old ones under the new settings. */
static bool start_afresh(struct output *output, json_t *settings, struct error *err)
{
    struct output_file *journal = &output->parts[OUTPUT_JOURNAL];

    return cut_results(output, 0, err) && journal_create(journal->path, settings, err) &&
           open_part(journal, O_APPEND, err);
}

static bool lock(const struct output_file *part, struct error *err)
{
    /* A file system without locks is no reason to refuse. */
    return flock(fileno(part->file), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           error_set(err, ERROR_BUSY, "another process is writing %s", part->path);
}

static bool is_within(const struct output_file *part, off_t size)
{
    struct stat status;

    return fstat(fileno(part->file), &status) == 0 && status.st_size <= size;
}

static bool open_file(struct output *output, const struct output_options *options,
                      struct error *err)
{
    const char *path = options->path;
    bool is_npy = npy_is_path(path);
    struct output_file *named = &output->parts[is_npy ? OUTPUT_ROWS : OUTPUT_LINES];
    struct output_file *lines = &output->parts[OUTPUT_LINES];

    if (!name_part(named, path, "", err) || !open_part(named, O_CREAT, err) || !lock(named, err) ||
        !name_part(&output->parts[OUTPUT_JOURNAL], path, JOURNAL_SUFFIX, err))
        return false;
    if (is_npy &&
        !(name_part(lines, path, OUTPUT_IDS_SUFFIX, err) && open_part(lines, O_CREAT, err)))
        return false;

    if (options->overwrite || (is_within(lines, 0) && is_within(named, NPY_HEADER_SIZE)))
        return start_afresh(output, options->settings, err);
    return resume(output, options->settings, err) ||
           error_prefix(err, "cannot add to %s (--overwrite starts it again)", path);
}

bool output_is_standard(const char *path)
{
    return !path || strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0 ||
           strcmp(path, "/dev/fd/1") == 0 || strcmp(path, "/proc/self/fd/1") == 0;
}

bool output_open(struct output *output, const struct output_options *options, struct error *err)
{
    struct output_file *lines = &output->parts[OUTPUT_LINES];
    const char *path = options->path;
    struct stat status;

    output->width = options->width;
    if (output_is_standard(path))
        return name_part(lines, "the output", "", err) &&
               adopt(lines, fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w", err);
    if (stat(path, &status) != 0 || S_ISREG(status.st_mode))
        return open_file(output, options, err);
    if (npy_is_path(path))
        return error_set(err, ERROR_INVALID, "%s must be a regular file", path);
    return name_part(lines, path, "", err) &&
           adopt(lines, open(path, O_WRONLY | O_CLOEXEC), "w", err);
}

bool output_write(struct output *output, struct journal_key key, const struct buffer *line,
                  const float *row, struct error *err)
{
    const struct output_file *rows = &output->parts[OUTPUT_ROWS],
                             *journal = &output->parts[OUTPUT_JOURNAL];

    if (!buffer_check(line, err) || (rows->path && !write_part(rows, row, row_size(output), err)) ||
        !write_part(&output->parts[OUTPUT_LINES], line->data, line->size, err))
        return false;
    output->count++;
    if (!journal->path)
        return true;

    struct journal_entry entry = {key,
                                  journal_checksum(line->data, line->size, row, row_size(output))};
    return journal_write(fileno(journal->file), journal->path, entry, err) &&
           update_shape(output, err);
}

bool output_flush(struct output *output, struct error *err)
{
    if (!output_has(output, OUTPUT_JOURNAL))
        return true;
    for (const struct output_file *part = output->parts; part < output->parts + OUTPUT_PARTS;
         part++) {
        if (part->file && fsync(fileno(part->file)) != 0)
            return error_from_errno(err, "cannot write %s", part->path);
    }
    return true;
}

void output_release(struct output *output)
{
    for (struct output_file *part = output->parts; part < output->parts + OUTPUT_PARTS; part++) {
        if (part->file)
            fclose(part->file);
        free(part->path);
    }
    journal_set_release(&output->saved);
    *output = (struct output){0};
}
