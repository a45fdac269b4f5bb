#include "syzencoder/steer/ladder.h"

#include "internal.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/terminal.h"

#include <stdlib.h>

/*
 * A manager stops if an expression matches nothing, and we cannot know what was inlined, renamed or
 * not built. So each also matches something that every Linux has, and that programs do not reach.
 */
static const struct {
    const char *name, *key, *fallback, *ending;
    int weight;
} rung_specs[RUNGS] = {
    [RUNG_TARGETS] = {"targets", "functions", "emergency_sync", "(\\..+)?", 100},
    [RUNG_APPROACH] = {"approach", "functions", "emergency_sync", "(\\..+)?", 10},
    [RUNG_FILES] = {"files", "files", "init/main\\.c", "", 1},
};

/* Within an area, a function with a larger share of the programs would crowd out the rare ones. */
static const double many_programs = 0.1;

enum { TOP_FRAMES = 3, SAMPLED_POSITIVES = 16, MOST_LEADERS = 24, SHOWN_NAMES = 12 };

static bool add_name(struct strings *names, const char *name, struct error *err)
{
    return strings_add(names, name, strlen(name), &(uint32_t){0}, err);
}

static bool has_name(const struct strings *names, const char *name)
{
    return strings_find(names, name, strlen(name)) != HASH_ABSENT;
}

static bool add_approach(struct ladder *ladder, const char *name, struct error *err)
{
    return has_name(&ladder->rungs[RUNG_TARGETS], name) || has_name(&ladder->common, name) ||
           add_name(&ladder->rungs[RUNG_APPROACH], name, err);
}

/* 0 is the top rung, 1 the next, and 2 is to be left out. */
static int depth_of(const struct aim *aim)
{
    if (aim_is_common(aim))
        return 2;
    return aim->share > many_programs || aim->target->frame >= TOP_FRAMES;
}

/* Counts, for some of the calls that reached the target, each function that they reached too. */
static bool count_company(uint8_t *counts, size_t sampled, const struct aim *aim,
                          const struct pool *pool, struct error *err)
{
    size_t count = LENGTH(aim->positives, struct reach_positive);
    struct buffer hits = {0};
    bool ok = true;

    memset(counts, 0, pool->functions.count);
    for (size_t i = 0; ok && i < sampled; i++) {
        struct reach_positive positive =
            ELEMENTS(aim->positives, struct reach_positive)[i * count / sampled];

        ok = pool_fetch(pool, pool->observations[positive.example].hits, &hits, err);
        for (size_t k = 0; ok && k < LENGTH(hits, struct hit); k++) {
            struct hit hit = ELEMENTS(hits, struct hit)[k];

            if (!hit.is_place && (!positive.calls || (hit.calls & positive.calls)))
                counts[hit.id]++;
        }
    }
    buffer_release(&hits);
    return ok;
}

static bool is_header(const char *file)
{
    const char *ending = strrchr(file, '.');

    return ending && strcmp(ending, ".h") == 0;
}

/* Whether the function has a file that starts with the first `size` bytes of `path`. */
static bool lies_under(const struct function_table *table, size_t id, const char *path, size_t size)
{
    for (uint32_t i = table->list[id].places; i != HASH_ABSENT; i = table->places[i].next) {
        if (strncmp(function_table_place_name(table, i), path, size) == 0)
            return true;
    }
    return false;
}

/*
 * One that no more programs reach is no fallback, unless the target was inlined into it. And one
 * from another folder is a helper that any code may call.
 */
static bool may_lead(const struct function_table *table, size_t id,
                     const struct code_target *target)
{
    const struct function *function = &table->list[id];
    const char *file = target->file, *slash = file ? strrchr(file, '/') : NULL;

    if (id == target->id || (double)function->programs > many_programs * (double)table->programs)
        return false;
    if (!slash || is_header(file) || function->places == HASH_ABSENT)
        return true;
    return lies_under(table, id, file,
                      function->programs > table->list[target->id].programs
                          ? (size_t)(slash + 1 - file)
                          : strlen(file));
}

/* The rarest of the functions that four in five of the calls that reach the target reach too. */
static bool add_leaders(struct ladder *ladder, const struct aim *aim, const struct pool *pool,
                        uint8_t *counts, struct error *err)
{
    const struct function_table *table = &pool->functions;
    size_t sampled = min_size(LENGTH(aim->positives, struct reach_positive), SAMPLED_POSITIVES);
    bool ok = count_company(counts, sampled, aim, pool, err);

    for (size_t added = 0; ok && sampled > 0 && added < MOST_LEADERS; added++) {
        size_t best = SIZE_MAX;

        for (size_t id = 0; id < table->count; id++) {
            if (counts[id] * (size_t)5 >= sampled * 4 && may_lead(table, id, aim->target) &&
                (best == SIZE_MAX || table->list[id].programs < table->list[best].programs))
                best = id;
        }
        if (best == SIZE_MAX)
            break;
        counts[best] = 0;
        ok = add_approach(ladder, table->list[best].name, err);
    }
    return ok;
}

static bool add_neighbours(struct ladder *ladder, const struct aim *aim,
                           const struct function_table *table, struct error *err)
{
    bool ok = true;

    for (size_t i = 0; ok && aim->positives.size == 0 && i < aim->neighbour_count; i++) {
        const struct function *function = &table->list[aim->neighbours[i].id];

        if ((double)function->programs <= many_programs * (double)table->programs)
            ok = add_approach(ladder, function->name, err);
    }
    return ok;
}

bool ladder_build(struct ladder *ladder, const struct selection *s, struct error *err)
{
    const struct aim *end = s->aims + s->targets.count;
    uint8_t *counts = memory_new(s->pool.functions.count, 1, err);
    bool ok = counts != NULL;
    int top = 2; /* so that the top rung is not empty if all the targets are common */

    for (const struct aim *aim = s->aims; aim < end; aim++)
        top = depth_of(aim) < top ? depth_of(aim) : top;
    for (const struct aim *aim = s->aims; ok && aim < end; aim++) {
        if (aim->target->function && (depth_of(aim) == top || depth_of(aim) == 2))
            ok = add_name(depth_of(aim) == top ? &ladder->rungs[RUNG_TARGETS] : &ladder->common,
                          aim->target->function, err);
    }
    for (const struct aim *aim = s->aims; ok && aim < end; aim++) {
        const struct code_target *target = aim->target;

        if (depth_of(aim) == top)
            ok = add_leaders(ladder, aim, &s->pool, counts, err) &&
                 add_neighbours(ladder, aim, &s->pool.functions, err);
        else if (depth_of(aim) == 2)
            continue;
        else if (target->function)
            ok = add_approach(ladder, target->function, err);
        /* A manager matches files that were compiled, and a header is none. */
        if (ok && target->file && !is_header(target->file) && target->frame < TOP_FRAMES)
            ok = add_name(&ladder->rungs[RUNG_FILES], target->file, err);
    }
    for (uint32_t i = 0; ok && i < ladder->common.index.count; i++)
        log_info("%s is left out of the focus, as most programs reach it",
                 strings_get(&ladder->common, i, NULL));
    free(counts);
    return ok;
}

void ladder_release(struct ladder *ladder)
{
    for (size_t i = 0; i < RUNGS; i++)
        strings_release(&ladder->rungs[i]);
    strings_release(&ladder->common);
}

/* One expression for all, as a manager also stops if what one matches was taken by another. */
static json_t *expression_of(const struct strings *names, enum rung rung)
{
    struct buffer text = {0};

    buffer_puts(&text, "^(");
    for (uint32_t i = 0; i < names->index.count; i++) {
        for (const char *c = strings_get(names, i, NULL); *c; c++)
            buffer_printf(&text, "%s%c", strchr("\\.+*?()|[]{}^$", *c) ? "\\" : "", *c);
        buffer_puts(&text, "|");
    }
    buffer_printf(&text, "%s)%s$", rung_specs[rung].fallback, rung_specs[rung].ending);

    json_t *expression = text.failed ? NULL : json_lossy_string(text.data, text.size);
    buffer_release(&text);
    return expression;
}

json_t *ladder_areas(const struct ladder *ladder)
{
    json_t *areas = json_array();

    for (enum rung rung = 0; rung < RUNGS; rung++) {
        if (ladder->rungs[rung].index.count > 0)
            json_append(&areas,
                        json_pack("{ss si s{s[o]}}", "name", rung_specs[rung].name, "weight",
                                  rung_specs[rung].weight, "filter", rung_specs[rung].key,
                                  expression_of(&ladder->rungs[rung], rung)));
    }
    return areas;
}

static void write_names(struct buffer *out, const struct strings *names)
{
    for (uint32_t i = 0; i < min_size(names->index.count, SHOWN_NAMES); i++) {
        size_t size;
        const char *name = strings_get(names, i, &size);

        buffer_puts(out, "    ");
        terminal_append_safe(out, name, size);
        buffer_puts(out, "\n");
    }
    if (names->index.count > SHOWN_NAMES)
        buffer_printf(out, "    and %zu more\n", names->index.count - SHOWN_NAMES);
}

bool ladder_describe(struct buffer *out, const struct ladder *ladder, const struct selection *s,
                     struct error *err)
{
    struct strings calls = {0};
    bool ok = true;

    for (enum rung rung = 0; rung < RUNGS; rung++) {
        if (ladder->rungs[rung].index.count > 0)
            buffer_printf(out, "%s, with weight %d:\n", rung_specs[rung].name,
                          rung_specs[rung].weight);
        write_names(out, &ladder->rungs[rung]);
    }
    for (size_t i = 0; ok && i < s->pick_count; i++) {
        const struct prediction *best = &s->matches[s->picks[i].matches.start];
        /* For an UNKNOWN_CALL: a manager cuts a program off after the call that it is kept for. */
        size_t last = span_length(s->pool.programs[best->program].calls) - 1;
        uint32_t call = pool_call(&s->pool, best->program, min_size(best->call, last));

        ok = add_name(&calls, strings_get(&s->pool.call_names, call, NULL), err);
    }
    buffer_printf(out, "The %zu seeds rest on these calls:\n", s->pick_count);
    write_names(out, &calls);
    strings_release(&calls);
    return ok;
}
