#include "store_private.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define NPY_FLOAT "<f4"
#else
#define NPY_FLOAT ">f4"
#endif

#define MEND "; the embed command that made it mends it"

enum { NPY_PREFIX_SIZE = 10, NPY_TEXT_SIZE = NPY_HEADER_SIZE - NPY_PREFIX_SIZE, WIDEST = 1 << 20 };

static const char *const suffixes[] = {[STORE_LINES] = ".ids.jsonl", "", JOURNAL_SUFFIX};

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

/* Returns whether the path had the suffix. */
static bool cut_suffix(char *path, const char *suffix)
{
    size_t length = strlen(path), tail = strlen(suffix);
    bool found = length > tail && strcmp(path + length - tail, suffix) == 0;

    path[found ? length - tail : length] = '\0';
    return found;
}

bool store_is_companion(const char *path)
{
    char owner[PATH_MAX];

    snprintf(owner, sizeof owner, "%s", path);

    bool is_staged = cut_suffix(owner, STAGED_SUFFIX);
    return (cut_suffix(owner, JOURNAL_SUFFIX) || cut_suffix(owner, suffixes[STORE_LINES]) ||
            is_staged) &&
           access(owner, F_OK) == 0 && store_is_at(owner);
}

bool store_name(struct store *store, const char *path, const char *suffix, struct error *err)
{
    bool is_npy = store_is_npy(path);

    for (size_t i = 0; i < STORE_PARTS; i++) {
        const char *own = i == STORE_LINES && !is_npy ? "" : suffixes[i];

        if ((i != STORE_ROWS || is_npy) &&
            !(store->parts[i].path = memory_format(err, "%s%s%s", path, own, suffix)))
            return false;
    }
    return true;
}

bool store_open_part(struct store_file *part, int flags, struct error *err)
{
    int fd = open(part->path, flags | O_CLOEXEC, 0666);

    if (part->file)
        fclose(part->file);
    part->file = fd >= 0 ? fdopen(fd, flags == O_WRONLY ? "w" : "r") : NULL;
    if (part->file) {
        setvbuf(part->file, part->read_ahead, _IOFBF, sizeof part->read_ahead);
        return true;
    }
    error_from_errno(err, "cannot open %s", part->path);
    if (fd >= 0)
        close(fd);
    return false;
}

static bool read_header(struct store *store, const char *path, int *version, struct error *err)
{
    struct store_file *journal = &store->parts[STORE_JOURNAL];

    if (store_name(store, path, "", err) && store_open_part(journal, O_RDONLY, err))
        store->settings = journal_read_header(journal->file, journal->path, version, err);
    return store->settings != NULL;
}

json_t *store_read_settings(const char *path, struct error *err)
{
    struct store store = {0};
    json_t *settings =
        read_header(&store, path, &(int){0}, err) ? json_incref(store.settings) : NULL;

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

bool store_scan(struct store *store, struct store_scan *scan, store_visitor *visit, void *data,
                struct error *err)
{
    FILE *journal = store->parts[STORE_JOURNAL].file, *lines = store->parts[STORE_LINES].file;
    const struct store_file *rows = &store->parts[STORE_ROWS];
    float *row = memory_new(store->width, sizeof *row, err);
    char *line = NULL;
    size_t capacity = 0;
    struct journal_entry entry;
    enum journal_status status = JOURNAL_ENTRY;
    bool ok = row && (!rows->path || fseeko(rows->file, NPY_HEADER_SIZE, SEEK_SET) == 0 ||
                      error_from_errno(err, "cannot read %s", rows->path));

    while (ok && (status = journal_read_entry(journal, scan->version, &entry)) == JOURNAL_ENTRY) {
        ssize_t size = getline(&line, &capacity, lines);
        struct journal_result result = {entry.key, line, (size_t)size, row, store->width};

        if (size <= 0 ||
            (rows->path &&
             fread_unlocked(row, sizeof *row, store->width, rows->file) < store->width) ||
            !journal_describes(&entry, &result))
            break;
        ok = visit(data, &result, err);
        scan->count++;
    }
    scan->ending = status == JOURNAL_END    ? SCAN_END
                   : status == JOURNAL_TORN ? SCAN_TORN
                                            : SCAN_DAMAGED;
    while (ok && scan->ending == SCAN_END && getline(&line, &capacity, lines) > 0)
        scan->unlisted++;
    free(line);
    free(row);
    return ok;
}

static bool check_ending(struct store *store, const struct store_scan *scan, struct error *err)
{
    const struct store_file *named = store_main_part(store);
    const char *journal = store->parts[STORE_JOURNAL].path;
    bool has_rows = store_has(store, STORE_ROWS);

    /* A matrix counts a row only after the journal has it, so one line more is a killed run's. */
    if (scan->ending == SCAN_END && scan->count >= store->count && scan->unlisted <= has_rows)
        return true;
    if (flock(fileno(named->file), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        log_warning("%s is still being written: its first %zu results are used", named->path,
                    scan->count);
        return true;
    }
    if (scan->ending == SCAN_DAMAGED)
        error_set(err, ERROR_INVALID, "it is not as it was saved, or embed was killed" MEND);
    else if (scan->ending == SCAN_TORN)
        error_set(err, ERROR_INVALID, "line %zu of %s is not as it was saved" MEND, scan->count + 2,
                  journal);
    else
        error_set(err, ERROR_INVALID, "it is not as it was saved: %s does not list it" MEND,
                  journal);
    return error_prefix(err, "%s %zu of %s", has_rows ? "row" : "line", scan->count + !has_rows,
                        named->path);
}

bool store_visit(const char *path, store_visitor *visit, void *data, struct error *err)
{
    struct store store = {0};
    struct store_scan scan = {0};
    struct store_file *rows = &store.parts[STORE_ROWS];
    bool ok = read_header(&store, path, &scan.version, err) &&
              store_open_part(&store.parts[STORE_LINES], O_RDONLY, err) &&
              (!rows->path || (store_open_part(rows, O_RDONLY, err) && read_shape(&store, err))) &&
              store_scan(&store, &scan, visit, data, err) && check_ending(&store, &scan, err);

    store_release(&store);
    return ok;
}
