#include "syzencoder/search/store.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <limits.h>
#include <nettle/base64.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct rows {
    FILE *files[STORE_PARTS];
    size_t width;
    float *vector;
    char *line;
    size_t capacity;
};

static FILE *open_beside(const char *path, const char *suffix, struct error *err)
{
    char *name = memory_format(err, "%s%s", path, suffix);
    FILE *file = name ? fopen(name, "re") : NULL;

    if (name && !file)
        error_from_errno(err, "cannot open %s", name);
    free(name);
    return file;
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
    return is_beside_store(path, JOURNAL_SUFFIX) || is_beside_store(path, STORE_IDS_SUFFIX);
}

bool store_check(const char *path, json_t *settings, struct error *err)
{
    FILE *file = open_beside(path, JOURNAL_SUFFIX, err);
    bool ok = file && journal_check(file, "its " JOURNAL_SUFFIX " file", settings, err);

    if (file)
        fclose(file);
    return ok || error_prefix(err, "cannot use %s", path);
}

bool store_names_model(const char *path, char fingerprint[DIGEST_HEX_SIZE])
{
    struct error ignored;
    FILE *file = open_beside(path, JOURNAL_SUFFIX, &ignored);
    json_t *settings = file ? journal_read_settings(file, path, &ignored) : NULL;
    bool named = digest_copy_hex(fingerprint,
                                 json_string_value(json_object_get(settings, "model.safetensors")));

    json_decref(settings);
    if (file)
        fclose(file);
    return named;
}

json_t *store_origin_of(const json_t *record, json_t *fallback)
{
    static const char *const members[] = {"id", "source", "title"};
    json_t *origin = fallback ? json_object() : NULL;

    for (size_t i = 0; origin && i < COUNT_OF(members); i++) {
        json_t *value = json_object_get(record, members[i]);

        if (!json_is_string(value) && !json_is_integer(value))
            value = json_object_get(fallback, members[i]);
        if (value && json_object_set(origin, members[i], value) != 0) {
            json_decref(origin);
            return NULL;
        }
    }
    return origin;
}

static bool open_rows(struct rows *rows, const char *path, struct error *err)
{
    static const char *const suffixes[] = {
        [STORE_ROWS] = "", [STORE_LINES] = STORE_IDS_SUFFIX, [STORE_JOURNAL] = JOURNAL_SUFFIX};

    for (size_t i = 0; i < STORE_PARTS; i++) {
        rows->files[i] = open_beside(path, suffixes[i], err);
        if (!rows->files[i])
            return false;
    }
    return (getline(&rows->line, &rows->capacity, rows->files[STORE_JOURNAL]) > 0 &&
            fseeko(rows->files[STORE_ROWS], NPY_HEADER_SIZE, SEEK_SET) == 0) ||
           error_from_errno(err, "cannot read %s", path);
}

/* Reads a row, and returns the object on its line. */
static json_t *read_row(struct rows *rows, uint32_t checksum, struct error *err)
{
    static const struct json_limits limits = {.depth = 4, .values = 1000};
    ssize_t size = getline(&rows->line, &rows->capacity, rows->files[STORE_LINES]);
    size_t row_size = rows->width * sizeof(float);

    if (size > 0 && fread(rows->vector, row_size, 1, rows->files[STORE_ROWS]) == 1 &&
        journal_checksum(rows->line, (size_t)size, rows->vector, row_size) == checksum)
        return json_parse(rows->line, (size_t)size, &limits, 0, err);
    error_set(err, ERROR_INVALID, "it is not as it was saved");
    return NULL;
}

bool store_visit_rows(const char *path, size_t width, store_visitor *visit, void *data,
                      struct error *err)
{
    struct rows rows = {.width = width, .vector = memory_new(width, sizeof(float), err)};
    struct journal_entry entry;
    /* Lines that were saved without a source get the store as theirs. */
    json_t *fallback = json_pack("{sn so}", "id", "source", json_lossy_string(path, strlen(path)));
    bool ok = rows.vector && open_rows(&rows, path, err);

    for (size_t index = 0; ok && journal_read(rows.files[STORE_JOURNAL], &entry); index++) {
        json_t *record = read_row(&rows, entry.checksum, err);
        json_t *origin = record ? store_origin_of(record, fallback) : NULL;

        ok = record ? origin || error_no_memory(err)
                    : error_prefix(err, "row %zu of %s", index, path);
        if (ok)
            visit(data, origin, rows.vector);
        json_decref(origin);
        json_decref(record);
    }
    for (size_t i = 0; i < STORE_PARTS && rows.files[i]; i++)
        fclose(rows.files[i]);
    json_decref(fallback);
    free(rows.line);
    free(rows.vector);
    return ok;
}

static bool read_base64(uint8_t *out, size_t size, const char *text, size_t length)
{
    struct base64_decode_ctx decoder;
    size_t done = 0;

    base64_decode_init(&decoder);
    for (size_t i = 0; i < length; i++) {
        uint8_t byte;
        int got = base64_decode_single(&decoder, &byte, text[i]);

        if (got < 0 || done + (size_t)got > size)
            return false;
        if (got > 0)
            out[done++] = byte;
    }
    return done == size;
}

static bool read_numbers(float *vector, size_t width, const json_t *list)
{
    for (size_t i = 0; i < width; i++) {
        if (!json_is_number(json_array_get(list, i)))
            return false;
        vector[i] = (float)json_number_value(json_array_get(list, i));
    }
    return json_array_size(list) == width;
}

bool store_read_embedding(float *vector, size_t width, const json_t *record)
{
    const json_t *value = json_object_get(record, "embedding");
    bool ok = json_is_string(value)
                  ? read_base64((uint8_t *)vector, width * sizeof *vector, json_string_value(value),
                                json_string_length(value))
                  : read_numbers(vector, width, value);

    return ok && floats_are_finite(vector, width);
}
