#include "census.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>

enum { LINE_SIZE = 200 }; /* a line of the log ends with the label that passes this */

struct census_entry {
    uint64_t key;
    size_t label;
};

bool census_add(struct census *census, uint64_t key, size_t label, struct error *err)
{
    struct census_entry *entries =
        memory_grow(census->entries, &census->capacity, census->count + 1, sizeof *entries, err);

    if (!entries)
        return false;
    census->entries = entries;
    entries[census->count++] = (struct census_entry){key, label};
    census->counts[label]++;
    return true;
}

void census_release(struct census *census)
{
    free(census->entries);
    *census = (struct census){0};
}

size_t census_labels_in_use(const struct census *census)
{
    size_t used = 0;

    for (size_t label = 0; label < COUNT_OF(census->counts); label++)
        used += census->counts[label] > 0;
    return used;
}

static int by_key(const void *left, const void *right)
{
    const struct census_entry *a = left, *b = right;

    return (a->key > b->key) - (a->key < b->key);
}

/* Distinct programs that come with more than one label. */
static size_t count_conflicts(struct census *census)
{
    const struct census_entry *entries = census->entries;
    size_t conflicts = 0;

    if (census->count > 1)
        qsort(census->entries, census->count, sizeof *entries, by_key);
    for (size_t first = 0, end = 0; first < census->count; first = end) {
        bool mixed = false;

        for (; end < census->count && entries[end].key == entries[first].key; end++)
            mixed |= entries[end].label != entries[first].label;
        conflicts += mixed;
    }
    return conflicts;
}

bool census_log(struct census *census, const char *const *names, size_t count, struct error *err)
{
    size_t conflicts = count_conflicts(census);
    struct buffer line = {0};

    for (size_t label = 0; label < count && !line.failed; label++) {
        buffer_printf(&line, "%s\"%s\" %zu", line.size > 0 ? ", " : "", names[label],
                      census->counts[label]);
        if (!line.failed && (line.size > LINE_SIZE || label + 1 == count)) {
            log_info("programs by label: %s", line.data);
            buffer_truncate(&line, 0);
        }
    }
    if (conflicts > 0)
        log_warning("%zu distinct program%s conflicting labels", conflicts,
                    conflicts == 1 ? " has" : "s have");

    bool ok = buffer_check(&line, err);
    buffer_release(&line);
    return ok;
}
