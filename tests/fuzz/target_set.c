/* The input's first line is a --for. All of it is also a patch or a report, and a C file. */
#include "scratch.h"

#include "syzencoder/base/log.h"
#include "syzencoder/formats/sites.h"
#include "syzencoder/reach/target_set.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void resolve(const char *what, const struct function_table *table)
{
    struct target_set set = {.files_suffice = true};
    struct error err;

    if (target_set_read(&set, what, &err) && target_set_resolve(&set, table, &err)) {
        assert(set.count > 0);
        for (const struct code_target *t = set.list; t < set.list + set.count; t++) {
            assert(t->function ? *t->function : t->file != NULL);
            assert(t->id == HASH_ABSENT ||
                   (t->function && strcmp(table->list[t->id].name, t->function) == 0));
            assert(t->place == HASH_ABSENT || table->places[t->place].function == t->id);
        }
    }
    target_set_release(&set);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = scratch_file(data, size);
    struct function_table table = {0};
    struct sites defined = {0};
    struct error err;

    log_set_level(LOG_LEVEL_ERROR);
    function_table_note(&table, "net/a.c", 7, "f", 1, 10, 20, &err);
    function_table_note(&table, "net/b.c", 7, "f", 1, 10, 20, &err);
    resolve(path, &table);
    if (sites_read_source(&defined, path, "net/a.c", &err)) {
        for (size_t i = 0; i < defined.count; i++) {
            const struct site *s = &defined.list[i];

            assert(*s->function && s->first_line > 0 && s->first_line <= s->last_line);
        }
    }

    /* The prefix keeps it from naming anything on disk. */
    const uint8_t *feed = memchr(data, '\n', size);
    resolve(path_format("absent_%.*s", (int)(feed ? (size_t)(feed - data) : size), data).text,
            &table);
    sites_release(&defined);
    function_table_release(&table);
    return 0;
}
