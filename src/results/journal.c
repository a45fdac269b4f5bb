#include "syzencoder/results/journal.h"

#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/formats/crc.h"
#include "syzencoder/syz/form.h"

#include <string.h>

#define FORMAT "syzencoder-state"

/* An entry is a line of hexadecimal numbers, with a blank between them. */
enum field { ID, TEXT, TWINS, KIND, LENGTH, FLAGS, CHECKSUM, FIELDS };
enum { FLAG_UNFIT = 1, FLAG_COVERAGE = 2 };

/* The digits of each field, by version. */
static const uint8_t digits[JOURNAL_VERSION + 1][FIELDS] = {
    [1] = {16, 16, 0, 0, 0, 0, 8},
    [2] = {16, 16, 0, 0, 0, 0, 8},
    [3] = {16, 16, 16, 0, 8, 0, 8},
    [4] = {16, 16, 16, 16, 8, 1, 8},
};

void journal_write_header(struct buffer *out, json_t *settings)
{
    json_write(out, json_pack("{ss si sO}", "format", FORMAT, "version", JOURNAL_VERSION,
                              "settings", settings));
    buffer_puts(out, "\n");
}

/* Each call of zlib costs as much as 200 bytes do, so small parts are joined first. */
static uint32_t checksum_of(const char *fields, size_t size, const struct journal_result *result)
{
    size_t row_size = result->width * sizeof *result->row;
    char joined[4 * KIB];

    if (row_size == 0 || size + result->line_size + row_size > sizeof joined)
        return crc_extend(crc_extend(crc_extend(0, fields, size), result->line, result->line_size),
                          result->row, row_size);

    char *end = mempcpy(mempcpy(joined, fields, size), result->line, result->line_size);
    memcpy(end, result->row, row_size);
    return crc_extend(0, joined, (size_t)(end - joined) + row_size);
}

void journal_write_entry(struct buffer *out, const struct journal_result *result)
{
    const struct journal_key *key = &result->key;
    const struct traits *traits = &key->traits;
    unsigned flags = (traits->unfit ? FLAG_UNFIT : 0) | (key->has_coverage ? FLAG_COVERAGE : 0);
    uint64_t values[FIELDS] = {key->id,      key->text,      traits->twins,
                               traits->kind, traits->length, flags};
    char line[JOURNAL_LONGEST_ENTRY], *at = line;

    for (size_t i = 0; i < FIELDS; i++) {
        if (i == CHECKSUM)
            values[i] = checksum_of(line, (size_t)(at - line), result);
        for (unsigned place = digits[JOURNAL_VERSION][i]; place-- > 0;)
            *at++ = "0123456789abcdef"[values[i] >> 4 * place & 15];
        *at++ = i == CHECKSUM ? '\n' : ' ';
    }
    buffer_append(out, line, (size_t)(at - line));
}

/* Not json_unpack(), which cannot tell a lack of memory from a bad header. */
static json_t *settings_of(json_t *header, const char *path, int *version, struct error *err)
{
    const char *format = json_string_value(json_object_get(header, "format"));
    json_int_t number = json_integer_value(json_object_get(header, "version"));
    json_t *saved = json_object_get(header, "settings");

    if (!format || strcmp(format, FORMAT) != 0 || number < 1 ||
        (number <= JOURNAL_VERSION && !json_is_object(saved))) {
        error_set(err, ERROR_INVALID, "%s is damaged", path);
    } else if (number > JOURNAL_VERSION) {
        error_set(err, ERROR_INVALID,
                  "%s has version %" JSON_INTEGER_FORMAT ", and this program reads up to %d", path,
                  number, JOURNAL_VERSION);
    } else if (number > 1 && !json_object_get(saved, "form")) {
        error_set(err, ERROR_INVALID, "%s has version %d, but names no form", path, (int)number);
    } else if ((number < 2 &&
                json_object_set_new(saved, "form", json_string(form_names[FORM_TEXT]))) ||
               (number < 4 && json_object_set_new(saved, JOURNAL_ARITHMETIC, json_integer(1)))) {
        error_no_memory(err);
    } else {
        *version = (int)number;
        return json_incref(saved);
    }
    return NULL;
}

json_t *journal_read_header(FILE *file, const char *path, int *version, struct error *err)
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

enum journal_status journal_read_entry(FILE *file, int version, struct journal_entry *entry)
{
    const uint8_t *widths = digits[version];
    const unsigned char *at = (const void *)entry->text;
    uint64_t values[FIELDS] = {0};
    size_t size = 0;
    bool torn = false;

    for (size_t i = 0; i < FIELDS; i++)
        size += widths[i] + (widths[i] > 0);

    size_t got = fread_unlocked(entry->text, 1, size, file);
    if (got < size)
        return got == 0 && feof(file) ? JOURNAL_END : JOURNAL_TORN;
    /* Stricter than strtoull(), and several times as fast. */
    for (size_t i = 0; i < FIELDS; i++) {
        for (const unsigned char *end = at + widths[i]; at < end; at++) {
            torn |= ((unsigned)*at - '0' > 9) & ((unsigned)*at - 'a' > 5);
            values[i] = values[i] << 4 | (*at % 16U + 9U * (*at >= 'a'));
        }
        torn |= widths[i] > 0 && *at++ != (i == CHECKSUM ? '\n' : ' ');
    }
    entry->key = (struct journal_key){
        values[ID],
        values[TEXT],
        {values[TWINS], values[KIND], (uint32_t)values[LENGTH], values[FLAGS] & FLAG_UNFIT},
        values[FLAGS] & FLAG_COVERAGE,
    };
    entry->checksum = (uint32_t)values[CHECKSUM];
    entry->summed = version < 3 ? 0 : size - widths[CHECKSUM] - 1;
    return torn ? JOURNAL_TORN : JOURNAL_ENTRY;
}

bool journal_check(json_t *saved, json_t *settings, struct error *err)
{
    const char *name;
    json_t *value;

    json_object_foreach (settings, name, value) {
        json_t *then = json_object_get(saved, name);
        struct buffer both = {0};

        if (json_equal(then ? then : json_null(), value))
            continue;
        json_write(&both, then ? json_incref(then) : json_null());
        buffer_puts(&both, ", not ");
        json_write(&both, json_incref(value));
        if (buffer_check(&both, err))
            error_set(err, ERROR_INVALID, "it was made with %s %s", name, both.data);
        buffer_release(&both);
        return false;
    }
    return true;
}

static bool agree_on(const json_t *saved, const json_t *settings, const char *name)
{
    const json_t *then = json_object_get(saved, name), *now = json_object_get(settings, name);

    return then == now || json_equal(then, now);
}

bool journal_is_outdated(const json_t *saved, const json_t *settings)
{
    return !agree_on(saved, settings, JOURNAL_ARITHMETIC) && agree_on(saved, settings, "command") &&
           agree_on(saved, settings, "model.safetensors") &&
           agree_on(saved, settings, "precision") && agree_on(saved, settings, "tolerance");
}

bool journal_describes(const struct journal_entry *entry, const struct journal_result *result)
{
    return checksum_of(entry->text, entry->summed, result) == entry->checksum;
}
