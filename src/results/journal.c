#include "syzencoder/results/journal.h"

#include "syzencoder/base/digest.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/formats/crc.h"
#include "syzencoder/syz/form.h"
#include "syzencoder/syz/twins.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT   "syzencoder-state"
#define FORM_KEY "form"

/* An entry is a line of hexadecimal numbers. Each size includes the blank or LF that follows. */
enum {
    LONG_FIELD = 16 + 1,
    SHORT_FIELD = 8 + 1,
    OLD_ENTRY_SIZE = 2 * LONG_FIELD + SHORT_FIELD,
    ENTRY_SIZE = 3 * LONG_FIELD + 2 * SHORT_FIELD,
};

struct journal_key journal_key_of(const char *id, const char *text, size_t size)
{
    return (struct journal_key){.id = digest_short(id, strlen(id)),
                                .text = digest_short(text, size)};
}

bool journal_key_add_twins(struct journal_key *key, const char *text, size_t size,
                           struct error *err)
{
    struct buffer shared = {0};
    size_t length;
    bool ok = twins_write(&shared, &length, text, size, err);

    /* Text with no call, or with too much to parse, has only its copies for twins. */
    key->twins = ok && length > 0 ? digest_short(shared.data, shared.size) : key->text;
    key->length = (uint32_t)(ok && length > 0 ? length : size);
    buffer_release(&shared);
    return ok || err->kind != ERROR_MEMORY;
}

bool journal_create(const char *path, json_t *settings, struct error *err)
{
    struct buffer line = {0};

    json_write(&line, json_pack("{ss si sO}", "format", FORMAT, "version", JOURNAL_NEWEST,
                                "settings", settings));
    buffer_puts(&line, "\n");

    bool ok = buffer_check(&line, err) && file_replace(path, line.data, line.size, err);
    buffer_release(&line);
    return ok;
}

static bool report_difference(const char *name, json_t *then, json_t *now, struct error *err)
{
    struct buffer values = {0};

    json_write(&values, then ? json_incref(then) : json_null());
    buffer_puts(&values, ", not ");
    json_write(&values, json_incref(now));
    if (buffer_check(&values, err))
        error_set(err, ERROR_INVALID, "it was made with %s %s", name, values.data);
    buffer_release(&values);
    return false;
}

/* Not json_unpack(), which cannot tell a lack of memory from a bad header. */
static json_t *settings_of(json_t *header, const char *path, enum journal_version *version,
                           struct error *err)
{
    const char *format = json_string_value(json_object_get(header, "format"));
    json_int_t number = json_integer_value(json_object_get(header, "version"));
    json_t *saved = json_object_get(header, "settings");

    if (!format || strcmp(format, FORMAT) != 0 || number < JOURNAL_OF_TEXT ||
        (number <= JOURNAL_NEWEST && !json_is_object(saved))) {
        error_set(err, ERROR_INVALID, "%s is damaged", path);
    } else if (number > JOURNAL_NEWEST) {
        error_set(err, ERROR_INVALID,
                  "%s has version %" JSON_INTEGER_FORMAT ", and this program reads up to %d", path,
                  number, JOURNAL_NEWEST);
    } else if (number >= JOURNAL_WITH_FORM && !json_object_get(saved, FORM_KEY)) {
        error_set(err, ERROR_INVALID, "%s has version %d, but names no form", path, (int)number);
    } else if (number == JOURNAL_OF_TEXT &&
               json_object_set_new(saved, FORM_KEY, json_string(form_names[FORM_TEXT])) != 0) {
        error_no_memory(err);
    } else {
        *version = (enum journal_version)number;
        return json_incref(saved);
    }
    return NULL;
}

json_t *journal_read_settings(FILE *file, const char *path, enum journal_version *version,
                              struct error *err)
{
    static const struct json_limits limits = {.depth = 8, .values = 1000};
    char line[16 * KIB];

    if (!fgets(line, sizeof line, file))
        line[0] = '\0';

    json_t *header = json_parse(line, strlen(line), &limits, 0, err);
    json_t *saved =
        header || err->kind != ERROR_MEMORY ? settings_of(header, path, version, err) : NULL;
    json_decref(header);
    return saved;
}

bool journal_check(json_t *saved, json_t *settings, struct error *err)
{
    const char *name;
    json_t *value;

    json_object_foreach (settings, name, value) {
        if (!json_equal(json_object_get(saved, name), value))
            return report_difference(name, json_object_get(saved, name), value, err);
    }
    return true;
}

struct field_reader {
    const char *at;
    bool failed;
};

/* Stricter than strtoull(), and several times as fast. */
static uint64_t read_field(struct field_reader *reader, size_t size, char ending)
{
    uint64_t value = 0;

    for (const char *end = reader->at + size - 1; reader->at < end; reader->at++) {
        unsigned c = (unsigned char)*reader->at;

        reader->failed |= (c - '0' > 9) & (c - 'a' > 5);
        value = value << 4 | (c % 16 + 9 * (c >= 'a'));
    }
    reader->failed |= *reader->at++ != ending;
    return value;
}

enum journal_status journal_read(FILE *file, enum journal_version version,
                                 struct journal_entry *entry)
{
    char line[ENTRY_SIZE];
    struct field_reader fields = {.at = line};
    size_t size = version >= JOURNAL_WITH_TWINS ? ENTRY_SIZE : OLD_ENTRY_SIZE;
    size_t got = fread(line, 1, size, file);

    if (got < size)
        return got == 0 && feof(file) ? JOURNAL_END : JOURNAL_TORN;
    *entry = (struct journal_entry){.key.id = read_field(&fields, LONG_FIELD, ' ')};
    entry->key.text = read_field(&fields, LONG_FIELD, ' ');
    if (version >= JOURNAL_WITH_TWINS) {
        entry->key.twins = read_field(&fields, LONG_FIELD, ' ');
        entry->key.length = (uint32_t)read_field(&fields, SHORT_FIELD, ' ');
        entry->checksum_start = crc_extend(0, line, size - SHORT_FIELD);
    }
    entry->checksum = (uint32_t)read_field(&fields, SHORT_FIELD, '\n');
    return fields.failed ? JOURNAL_TORN : JOURNAL_ENTRY;
}

static uint32_t checksum_of(uint32_t start, const struct journal_result *result)
{
    return crc_extend(crc_extend(start, result->line, result->line_size), result->row,
                      result->width * sizeof *result->row);
}

bool journal_describes(const struct journal_entry *entry, const struct journal_result *result)
{
    return checksum_of(entry->checksum_start, result) == entry->checksum;
}

bool journal_write(int fd, const char *path, enum journal_version version,
                   const struct journal_result *result, struct error *err)
{
    const struct journal_key *key = &result->key;
    char line[ENTRY_SIZE + 1];
    size_t size = (version >= JOURNAL_WITH_TWINS ? ENTRY_SIZE : OLD_ENTRY_SIZE) - SHORT_FIELD;

    snprintf(line, sizeof line, "%016" PRIx64 " %016" PRIx64 " %016" PRIx64 " %08" PRIx32 " ",
             key->id, key->text, key->twins, key->length);

    uint32_t start = version >= JOURNAL_WITH_TWINS ? crc_extend(0, line, size) : 0;
    snprintf(line + size, SHORT_FIELD + 1, "%08" PRIx32 "\n", checksum_of(start, result));
    return file_write(fd, path, line, size + SHORT_FIELD, err);
}
