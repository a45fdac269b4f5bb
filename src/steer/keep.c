/* Picks few programs that between them reach every function that the choosable ones are known to.
 */
#include "internal.h"

#include "syzencoder/base/log.h"
#include "syzencoder/search/cover.h"

#include <stdlib.h>

struct keeping {
    struct selection *selection;
    uint32_t *programs;        /* [count]: the choosable ones with coverage, the shortest first */
    struct function_set *sets; /* [count] */
    size_t count;
};

static int shortest_first(const void *left, const void *right, void *context)
{
    const struct pool_program *programs = context;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    size_t a_size = span_length(programs[a].text), b_size = span_length(programs[b].text);

    return a_size != b_size ? (a_size < b_size ? -1 : 1) : (a > b) - (a < b);
}

/* A place counts only where it tells namesakes apart. Returns HASH_ABSENT for any other. */
static uint32_t point_of(const struct function_table *table, const struct hit *hit)
{
    if (!hit->is_place)
        return hit->id;
    return function_table_has_namesakes(table, table->places[hit->id].function) &&
                   function_table_place_is_own(table, hit->id)
               ? (uint32_t)(table->count + hit->id)
               : HASH_ABSENT;
}

/* Adds what the set lacks, as a program may be observed more than once. */
static bool add_points(struct function_set *set, const struct function_table *table,
                       const struct buffer *hits, struct error *err)
{
    struct function_set before = *set;
    uint32_t *ids = memory_new(set->count + LENGTH(*hits, struct hit), sizeof *ids, err);

    if (!ids)
        return false;
    for (size_t i = 0; i < before.count; i++)
        ids[i] = before.ids[i];
    for (size_t i = 0; i < LENGTH(*hits, struct hit); i++) {
        uint32_t point = point_of(table, ELEMENTS(*hits, struct hit) + i);

        if (point != HASH_ABSENT && !function_set_has(before, point))
            ids[set->count++] = point;
    }
    free((void *)before.ids);
    set->ids = ids;
    return true;
}

static bool gather(struct keeping *k, struct error *err)
{
    const struct pool *pool = &k->selection->pool;
    uint32_t *set_of = memory_new(pool->index.count, sizeof *set_of, err); /* from 1 */
    struct buffer hits = {0};
    bool ok = set_of != NULL;

    for (uint32_t i = 0; i < pool->index.count; i++) {
        if (pool->programs[i].entry && pool->programs[i].is_observed)
            k->programs[k->count++] = i;
    }
    qsort_r(k->programs, k->count, sizeof *k->programs, shortest_first, pool->programs);
    for (uint32_t i = 0; ok && i < k->count; i++)
        set_of[k->programs[i]] = i + 1;
    for (size_t i = 0; ok && i < pool->observed.count; i++) {
        uint32_t set = set_of[pool->observations[i].program];

        ok = set == 0 || (pool_fetch(pool, pool->observations[i].hits, &hits, err) &&
                          add_points(&k->sets[set - 1], &pool->functions, &hits, err));
    }
    buffer_release(&hits);
    free(set_of);
    return ok && (k->count > 0 ||
                  error_set(err, ERROR_INVALID,
                            "no program's coverage is known: give a manager's address, its export "
                            "or --coverage, or name targets with --for"));
}

/* A program whose coverage is not known may reach anything, so it is kept too. */
static void make_picks(const struct keeping *k, const struct cover_step *steps, size_t count)
{
    struct selection *s = k->selection;
    size_t most = s->top ? s->top : SIZE_MAX, total = 0, kept = 0;

    for (size_t i = 0; i < count; i++)
        total += steps[i].gain;
    for (size_t i = 0; i < min_size(count, most); i++) {
        s->picks[s->pick_count++] = (struct pick){
            k->programs[steps[i].set], (float)steps[i].gain / (float)total, .is_known = true};
        kept += steps[i].gain;
    }
    log_info("%zu of the %zu programs with coverage reach %zu of their %zu functions",
             s->pick_count, k->count, kept, total);

    size_t known = s->pick_count;
    for (uint32_t i = 0; i < s->pool.index.count && s->pick_count < most; i++) {
        if (s->pool.programs[i].entry && !s->pool.programs[i].is_observed)
            s->picks[s->pick_count++] = (struct pick){.program = i};
    }
    if (s->pick_count > known)
        log_info("%zu more are kept because their coverage is not known", s->pick_count - known);
}

bool cover_functions(struct selection *s, struct error *err)
{
    size_t most = s->pool.choosable, count = 0;
    struct keeping k = {s, memory_new(most, sizeof *k.programs, err),
                        .sets = memory_new(most, sizeof *k.sets, err)};
    struct cover_step *steps = memory_new(most, sizeof *steps, err);
    bool ok = k.programs && k.sets && steps &&
              (s->picks = memory_new(most, sizeof *s->picks, err)) && gather(&k, err) &&
              cover_fewest(k.sets, k.count, steps, &count, err);

    if (ok)
        make_picks(&k, steps, count);
    for (size_t i = 0; i < k.count; i++)
        free((void *)k.sets[i].ids);
    free(k.programs);
    free(k.sets);
    free(steps);
    return ok;
}
