#include "syzencoder/search/journal.h"

#include "syzencoder/base/digest.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/syz/crc.h"
#include "syzencoder/syz/form.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT     "syzencoder-state"
#define FORM_KEY   "form"
#define ENTRY_SIZE (16 + 1 + 16 + 1 + 8 + 1)

/* The first release would pass over a form in the settings, so one needs a version of its own. */
enum { VERSION_OF_TEXT = 1, VERSION_WITH_FORM = 2 };

struct journal_member {
    struct journal_key key;
    size_t unclaimed;
};

static uint64_t short_digest(const char *bytes, size_t size)
{
    struct digest digest = digest_of(bytes, size);
    uint64_t value = 0;

    for (size_t i = 0; i < sizeof value; i++)
        value = value << 8 | digest.bytes[i];
    return value;
}

struct journal_key journal_key_of(const char *id, const char *text, size_t size)
{
    return (struct journal_key){short_digest(id, strlen(id)), short_digest(text, size)};
}

uint32_t journal_checksum(const char *line, size_t size, const float *row, size_t row_size)
{
    return crc_extend(crc_extend(0, line, size), row, row_size);
}

bool journal_create(const char *path, json_t *settings, struct error *err)
{
    const char *form = json_string_value(json_object_get(settings, FORM_KEY));
    bool is_text = !form || strcmp(form, form_names[FORM_TEXT]) == 0;
    json_t *saved = json_copy(settings);
    struct buffer line = {0};

    if (is_text)
        json_object_del(saved, FORM_KEY);
    json_write(&line, json_pack("{ss si so}", "format", FORMAT, "version",
                                is_text ? VERSION_OF_TEXT : VERSION_WITH_FORM, "settings", saved));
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

static bool check_header(json_t *header, const char *path, struct error *err)
{
    const char *format;
    json_t *saved;
    int version;

    if (json_unpack(header, "{ss si}", "format", &format, "version", &version) != 0 ||
        strcmp(format, FORMAT) != 0)
        return error_set(err, ERROR_INVALID, "%s is damaged", path);
    if (version != VERSION_OF_TEXT && version != VERSION_WITH_FORM)
        return error_set(err, ERROR_INVALID, "%s has version %d, and this program reads up to %d",
                         path, version, VERSION_WITH_FORM);
    saved = json_object_get(header, "settings");
    if (version == VERSION_WITH_FORM && !json_object_get(saved, FORM_KEY))
        return error_set(err, ERROR_INVALID, "%s has version %d, but names no form", path, version);
    if (version == VERSION_OF_TEXT && json_is_object(saved) &&
        json_object_set_new(saved, FORM_KEY, json_string(form_names[FORM_TEXT])) != 0)
        return error_no_memory(err);
    return saved || error_set(err, ERROR_INVALID, "%s is damaged", path);
}

json_t *journal_read_settings(FILE *file, const char *path, struct error *err)
{
    static const struct json_limits limits = {.depth = 8, .values = 1000};
    char line[16 * KIB];
    json_t *header =
        fgets(line, sizeof line, file) ? json_parse(line, strlen(line), &limits, 0, err) : NULL;
    json_t *saved =
        check_header(header, path, err) ? json_incref(json_object_get(header, "settings")) : NULL;

    json_decref(header);
    return saved;
}

bool journal_check(FILE *file, const char *path, json_t *settings, struct error *err)
{
    json_t *saved = journal_read_settings(file, path, err), *value;
    bool ok = saved != NULL;
    const char *name;

    json_object_foreach (settings, name, value) {
        if (ok && !json_equal(json_object_get(saved, name), value))
            ok = report_difference(name, json_object_get(saved, name), value, err);
    }
    json_decref(saved);
    return ok;
}

bool journal_read(FILE *file, struct journal_entry *entry)
{
    char line[ENTRY_SIZE + 1] = {0}, *at = line;

    if (fread(line, ENTRY_SIZE, 1, file) != 1)
        return false;
    entry->key.id = strtoull(at, &at, 16);
    entry->key.text = strtoull(at, &at, 16);
    entry->checksum = (uint32_t)strtoul(at, &at, 16);
    return strcmp(at, "\n") == 0;
}

bool journal_write(int fd, const char *path, struct journal_entry entry, struct error *err)
{
    char line[ENTRY_SIZE + 1];

    snprintf(line, sizeof line, "%016" PRIx64 " %016" PRIx64 " %08" PRIx32 "\n", entry.key.id,
             entry.key.text, entry.checksum);
    return file_write(fd, path, line, ENTRY_SIZE, err);
}

bool journal_set_add(struct journal_set *set, struct journal_key key, struct error *err)
{
    struct journal_member *members =
        memory_grow(set->members, &set->capacity, set->count + 1, sizeof *members, err);

    if (!members)
        return false;
    set->members = members;
    set->members[set->count++] = (struct journal_member){key, 1};
    set->unclaimed++;
    return true;
}

static int compare_ids(const void *left, const void *right)
{
    const struct journal_key *a = left, *b = right;

    return (a->id > b->id) - (a->id < b->id);
}

static int compare_keys(const void *left, const void *right)
{
    const struct journal_key *a = left, *b = right;

    return a->id != b->id ? compare_ids(a, b) : (a->text > b->text) - (a->text < b->text);
}

void journal_set_sort(struct journal_set *set)
{
    size_t last = 0;

    if (set->count == 0)
        return;
    qsort(set->members, set->count, sizeof *set->members, compare_keys);
    for (size_t i = 1; i < set->count; i++) {
        if (compare_keys(&set->members[last], &set->members[i]) == 0)
            set->members[last].unclaimed++;
        else
            set->members[++last] = set->members[i];
    }
    set->count = last + 1;
}

enum journal_match journal_set_claim(struct journal_set *set, struct journal_key key)
{
    if (set->unclaimed == 0)
        return JOURNAL_NEW;

    struct journal_member *same =
        bsearch(&key, set->members, set->count, sizeof *same, compare_keys);
    struct journal_member *found =
        same ? same : bsearch(&key, set->members, set->count, sizeof *found, compare_ids);

    /* An id that was claimed already is one that the inputs repeat. */
    if (!found || found->unclaimed == 0)
        return JOURNAL_NEW;
    if (!same)
        return JOURNAL_CHANGED;
    found->unclaimed--;
    set->unclaimed--;
    return JOURNAL_SAVED;
}

void journal_set_release(struct journal_set *set)
{
    free(set->members);
    *set = (struct journal_set){0};
}
