/*
 * The calls to leave enabled for code that nothing has reached. A manager picks the calls that it
 * inserts and generates among thousands, and few of them lead to any one file.
 */
#include "internal.h"

#include "syzencoder/base/stop.h"

#include <stdlib.h>

/* ioctl$LOOP_SET_FD gives ioctl$LOOP*, as the missing call is often a known one's sibling. */
static bool add_families(struct strings *patterns, const struct pool *pool, uint32_t program,
                         struct error *err)
{
    struct buffer pattern = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < span_length(pool->programs[program].calls); i++) {
        const char *name = strings_get(&pool->call_names, pool_call(pool, program, i), NULL);
        size_t base = strcspn(name, "$");

        buffer_truncate(&pattern, 0);
        buffer_append(&pattern, name, base + strcspn(name + base, "_"));
        buffer_puts(&pattern, name[base] ? "*" : "");
        ok = buffer_check(&pattern, err) &&
             strings_add(patterns, pattern.data, pattern.size, &(uint32_t){0}, err);
    }
    buffer_release(&pattern);
    return ok;
}

bool narrow_calls(struct strings *patterns, const struct selection *s, const struct strings *files,
                  struct error *err)
{
    const struct pool *pool = &s->pool;
    const struct function_table *table = &pool->functions;
    bool *is_inside = memory_new(table->place_count, sizeof *is_inside, err);
    struct buffer hits = {0};
    bool ok = is_inside != NULL;

    for (uint32_t i = 0; ok && i < table->place_count; i++)
        is_inside[i] =
            strings_find(files, function_table_place_name(table, i),
                         span_length(function_table_place_file(table, i))) != HASH_ABSENT;
    for (size_t i = 0; ok && i < s->pick_count; i++)
        ok = add_families(patterns, pool, s->picks[i].program, err);
    for (size_t i = 0; ok && i < pool->observed.count; i++) {
        const struct observation *o = &pool->observations[i];
        bool reaches = false;

        /* Another's calls may be unknown to this manager, which then would not start. */
        if (!pool->programs[o->program].entry)
            continue;
        ok = stop_check(pool->session->interrupted, err) && pool_fetch(pool, o->hits, &hits, err);
        for (size_t k = 0; ok && k < LENGTH(hits, struct hit); k++)
            reaches |= ELEMENTS(hits, struct hit)[k].is_place &&
                       is_inside[ELEMENTS(hits, struct hit)[k].id];
        ok = ok && (!reaches || add_families(patterns, pool, o->program, err));
    }
    buffer_release(&hits);
    free(is_inside);
    return ok;
}
