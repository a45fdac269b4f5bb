#include "syzencoder/reach/tally.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/random.h"

enum { LINE_SIZE = 200 }; /* a line of the log ends with the label that passes this */

bool label_tally_add(struct label_tally *tally, uint64_t key, size_t label, struct error *err)
{
    uint32_t ignored;

    if (!hash_index_reserve(&tally->programs, 1, err) ||
        !hash_index_reserve(&tally->labelled, 1, err) ||
        !hash_index_reserve(&tally->conflicts, 1, err))
        return false;

    bool new_program = hash_index_add(&tally->programs, key, &ignored);
    if (hash_index_add(&tally->labelled, random_branch(key, label), &ignored) && !new_program)
        hash_index_add(&tally->conflicts, key, &ignored);
    tally->labels_in_use += tally->counts[label]++ == 0;
    return true;
}

void label_tally_release(struct label_tally *tally)
{
    hash_index_release(&tally->programs);
    hash_index_release(&tally->labelled);
    hash_index_release(&tally->conflicts);
}

bool label_tally_log(const struct label_tally *tally, const char *const *names, size_t count,
                     struct error *err)
{
    struct buffer line = {0};

    for (size_t label = 0; label < count && !line.failed; label++) {
        buffer_printf(&line, "%s\"%s\" %zu", line.size > 0 ? ", " : "", names[label],
                      tally->counts[label]);
        if (!line.failed && (line.size > LINE_SIZE || label + 1 == count)) {
            log_info("programs by label: %s", line.data);
            buffer_truncate(&line, 0);
        }
    }
    if (tally->conflicts.count > 0)
        log_warning("%zu distinct program%s conflicting labels", tally->conflicts.count,
                    tally->conflicts.count == 1 ? " has" : "s have");

    bool ok = buffer_check(&line, err);
    buffer_release(&line);
    return ok;
}
