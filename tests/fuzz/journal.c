/* Any journal is refused, or gives entries whose keys would be written just as they were read. */
#include "scratch.h"

#include "syzencoder/results/journal.h"
#include "syzencoder/results/line.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_entries(FILE *file, int version, const uint8_t *data)
{
    struct journal_entry entry;

    for (long at = ftell(file); journal_read_entry(file, version, &entry) == JOURNAL_ENTRY;
         at = ftell(file)) {
        struct buffer line = {0};

        /* Every version has the id and the text. The flags may have bits that are not kept. */
        journal_write_entry(&line, &(struct journal_result){entry.key, .line = ""});
        assert(memcmp(data + at, line.data,
                      version < JOURNAL_VERSION ? 2 * 17 : line.size - strlen("f checksum\n")) ==
               0);
        buffer_release(&line);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FILE *file = fopen(scratch_file(data, size), "re");
    int version;
    struct error err;

    assert(file);

    json_t *settings = journal_read_header(file, "journal", &version, &err);
    if (settings) {
        assert(version >= 1 && version <= JOURNAL_VERSION);
        assert(json_object_get(settings, "form"));
        check_entries(file, version, data);
    } else {
        assert(err.kind == ERROR_INVALID);
    }
    json_decref(settings);
    fclose(file);

    /* The same bytes as a result's line. */
    struct saved_line line = {0};
    if (saved_line_read(&line, (const char *)data, size, true, &err))
        assert(line.origin_end <= size && line.vector.size % sizeof(float) == 0);
    saved_line_release(&line);
    return 0;
}
