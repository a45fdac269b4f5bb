/* Any journal is refused, or gives entries whose keys would be written just as they were read. */
#include "scratch.h"

#include "syzencoder/results/journal.h"

#include <inttypes.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_entries(FILE *file, enum journal_version version, const uint8_t *data)
{
    struct journal_entry entry;

    for (long at = ftell(file); journal_read(file, version, &entry) == JOURNAL_ENTRY;
         at = ftell(file)) {
        const struct journal_key *key = &entry.key;
        char keys[64];

        snprintf(keys, sizeof keys, "%016" PRIx64 " %016" PRIx64 " %016" PRIx64 " %08" PRIx32 " ",
                 key->id, key->text, key->twins, key->length);
        assert(memcmp(data + at, keys, (size_t)(ftell(file) - at) - strlen("checksum\n")) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FILE *file = fopen(scratch_file(data, size), "re");
    enum journal_version version;
    struct error err;

    assert(file);

    json_t *settings = journal_read_settings(file, "journal", &version, &err);
    if (settings) {
        assert(version >= JOURNAL_OF_TEXT && version <= JOURNAL_NEWEST);
        assert(json_object_get(settings, "form"));
        check_entries(file, version, data);
    } else {
        assert(err.kind == ERROR_INVALID);
    }
    json_decref(settings);
    fclose(file);
    return 0;
}
