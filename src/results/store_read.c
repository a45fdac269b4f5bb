#include "store_private.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <errno.h>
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

#define MEND "; the embed command that made it mends it"

enum { NPY_PREFIX_SIZE = 10, NPY_TEXT_SIZE = NPY_HEADER_SIZE - NPY_PREFIX_SIZE, WIDEST = 1 << 20 };

void npy_header_of(char header[NPY_HEADER_SIZE + 1], size_t count, size_t width)
{
    static const char prefix[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, NPY_TEXT_SIZE, 0};
    char text[NPY_TEXT_SIZE];

    memcpy(header, prefix, NPY_PREFIX_SIZE);
    snprintf(text, sizeof text,
             "{'descr': '" NPY_FLOAT "', 'fortran_order': False, 'shape': (%zu, %zu), }", count,
             width);
    snprintf(header + NPY_PREFIX_SIZE, NPY_TEXT_SIZE + 1, "%-*s\n", NPY_TEXT_SIZE - 1, text);
}

static bool read_shape(struct store *store, struct error *err)
{
    const struct store_file *rows = &store->parts[STORE_ROWS];
    char header[NPY_HEADER_SIZE + 1] = {0}, expected[NPY_HEADER_SIZE + 1];
    char *at = fread(header, NPY_HEADER_SIZE, 1, rows->file) == 1
                   ? strchr(header + NPY_PREFIX_SIZE, '(')
                   : NULL;

    store->count = at ? strtoull(at + 1, &at, 10) : 0;
    store->width = at && *at ? strtoull(at + 1, &at, 10) : 0;
    npy_header_of(expected, store->count, store->width);
    return (memcmp(header, expected, NPY_HEADER_SIZE) == 0 && store->width > 0 &&
            store->width <= WIDEST) ||
           error_set(err, ERROR_INVALID, "the header of %s is not as it was saved" MEND,
                     rows->path);
}

static bool open_beside(struct store_file *part, const char *path, const char *suffix,
                        struct error *err)
{
    part->path = memory_format(err, "%s%s", path, suffix);
    part->file = part->path ? fopen(part->path, "re") : NULL;
    return part->file || (part->path && error_from_errno(err, "cannot open %s", part->path));
}

bool store_is_npy(const char *path)
{
    const char *suffix = path ? strrchr(path, '.') : NULL;

    return suffix && strcmp(suffix, ".npy") == 0;
}

bool store_is_at(const char *path)
{
    char journal[PATH_MAX];

    return store_is_npy(path) ||
           (snprintf(journal, sizeof journal, "%s" JOURNAL_SUFFIX, path) < PATH_MAX &&
            access(journal, F_OK) == 0);
}

bool store_holds_results(const char *path)
{
    const char *suffix = store_is_npy(path) ? STORE_IDS_SUFFIX : "";
    char lines[PATH_MAX];
    struct stat status;

    return snprintf(lines, sizeof lines, "%s%s", path, suffix) < PATH_MAX &&
           stat(lines, &status) == 0 && status.st_size > 0;
}

static bool is_beside_store(const char *path, const char *suffix)
{
    size_t length = strlen(path), tail = strlen(suffix);
    char store[PATH_MAX];

    if (length <= tail || strcmp(path + length - tail, suffix) != 0)
        return false;
    snprintf(store, sizeof store, "%.*s", (int)(length - tail), path);
    return access(store, F_OK) == 0 && store_is_at(store);
}

bool store_is_companion(const char *path)
{
    static const char *const suffixes[] = {JOURNAL_SUFFIX, STORE_IDS_SUFFIX, STAGED_SUFFIX,
                                           JOURNAL_SUFFIX STAGED_SUFFIX,
                                           STORE_IDS_SUFFIX STAGED_SUFFIX};

    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        if (is_beside_store(path, suffixes[i]))
            return true;
    }
    return false;
}

static json_t *open_journal(struct store *store, const char *path, struct error *err)
{
    struct store_file *journal = &store->parts[STORE_JOURNAL];

    return open_beside(journal, path, JOURNAL_SUFFIX, err)
               ? journal_read_settings(journal->file, journal->path, &store->version, err)
               : NULL;
}

json_t *store_read_settings(const char *path, struct error *err)
{
    struct store store = {0};
    json_t *settings = open_journal(&store, path, err);

    store_release(&store);
    return settings;
}

bool store_names_model(const char *path, char fingerprint[DIGEST_HEX_SIZE])
{
    struct error ignored;
    json_t *settings = store_read_settings(path, &ignored);
    bool named = digest_copy_hex(fingerprint,
                                 json_string_value(json_object_get(settings, "model.safetensors")));

    json_decref(settings);
    return named;
}

bool store_reader_start(struct store_reader *reader, const struct store *store, struct error *err)
{
    const struct store_file *rows = &store->parts[STORE_ROWS];

    reader->store = store;
    reader->row = memory_new(store->width, sizeof(float), err);
    reader->result = (struct journal_result){.row = reader->row, .width = store->width};
    return reader->row && (!rows->path || fseeko(rows->file, NPY_HEADER_SIZE, SEEK_SET) == 0 ||
                           error_from_errno(err, "cannot read %s", rows->path));
}

enum store_status store_reader_next(struct store_reader *reader)
{
    const struct store *store = reader->store;
    struct journal_entry entry;
    enum journal_status status =
        journal_read(store->parts[STORE_JOURNAL].file, store->version, &entry);

    if (status != JOURNAL_ENTRY)
        return status == JOURNAL_END ? STORE_END : STORE_TORN;

    ssize_t size = getline(&reader->line, &reader->capacity, store->parts[STORE_LINES].file);
    FILE *rows = store->parts[STORE_ROWS].file;
    if (size <= 0 || (rows && fread(reader->row, sizeof(float), store->width, rows) < store->width))
        return STORE_DAMAGED;
    reader->result.key = entry.key;
    reader->result.line = reader->line;
    reader->result.line_size = (size_t)size;
    return journal_describes(&entry, &reader->result) ? STORE_RESULT : STORE_DAMAGED;
}

size_t store_reader_skip_lines(struct store_reader *reader)
{
    size_t count = 0;

    while (getline(&reader->line, &reader->capacity, reader->store->parts[STORE_LINES].file) > 0)
        count++;
    return count;
}

void store_reader_release(struct store_reader *reader)
{
    free(reader->line);
    free(reader->row);
}

static bool is_being_written(const struct store_file *named)
{
    bool taken = flock(fileno(named->file), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;

    flock(fileno(named->file), LOCK_UN);
    return taken;
}

/*
 * A matrix counts a row only after the journal has it, so there a killed run can be told from a
 * journal that was cut. With lines alone it cannot.
 */
static bool lists_everything(struct store_reader *reader, size_t count)
{
    const struct store *store = reader->store;

    return count >= store->count &&
           store_reader_skip_lines(reader) <= (store_has(store, STORE_ROWS) ? 1 : 0);
}

static bool check_ending(struct store_reader *reader, enum store_status status, size_t count,
                         struct error *err)
{
    const struct store *store = reader->store;
    bool has_rows = store_has(store, STORE_ROWS);
    const struct store_file *named = &store->parts[has_rows ? STORE_ROWS : STORE_LINES];
    const char *journal = store->parts[STORE_JOURNAL].path;

    if (status == STORE_END && lists_everything(reader, count))
        return true;
    if (status != STORE_DAMAGED && is_being_written(named)) {
        log_warning("%s is still being written: its first %zu results are used", named->path,
                    count);
        return true;
    }
    if (status == STORE_DAMAGED)
        error_set(err, ERROR_INVALID, "it is not as it was saved" MEND);
    else if (status == STORE_TORN)
        error_set(err, ERROR_INVALID, "line %zu of %s is not as it was saved" MEND, count + 2,
                  journal);
    else
        error_set(err, ERROR_INVALID,
                  "it is not as it was saved: %s does not list it, so one of them was cut or "
                  "edited, or embed was stopped" MEND,
                  journal);
    return error_prefix(err, "%s %zu of %s", has_rows ? "row" : "line", count + !has_rows,
                        named->path);
}

static bool open_to_read(struct store *store, const char *path, struct error *err)
{
    json_t *settings = open_journal(store, path, err);
    bool ok = settings != NULL;

    json_decref(settings);
    if (!store_is_npy(path))
        return ok && open_beside(&store->parts[STORE_LINES], path, "", err);
    return ok && open_beside(&store->parts[STORE_ROWS], path, "", err) &&
           open_beside(&store->parts[STORE_LINES], path, STORE_IDS_SUFFIX, err) &&
           read_shape(store, err);
}

static bool visit_results(struct store_reader *reader, store_visitor *visit, void *data,
                          struct error *err)
{
    for (size_t count = 0;; count++) {
        enum store_status status = store_reader_next(reader);

        if (status != STORE_RESULT)
            return check_ending(reader, status, count, err);
        if (!visit(data, &reader->result, err))
            return false;
    }
}

bool store_visit(const char *path, store_visitor *visit, void *data, struct error *err)
{
    struct store store = {0};
    struct store_reader reader = {0};
    bool ok = open_to_read(&store, path, err) && store_reader_start(&reader, &store, err) &&
              visit_results(&reader, visit, data, err);

    store_reader_release(&reader);
    store_release(&store);
    return ok;
}
