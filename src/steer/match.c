/* Finds the programs that may reach each target: by coverage, by prediction, or by its neighbours.
 */
#include "internal.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/stop.h"

#include <stdlib.h>

/* Neighbours are the last resort, for a target whose best program has a lower chance than this. */
static const float weak_chance = 0.1F;

/* Beside a target's best program, one with a smaller part of its chance would be padding. */
static const float least_of_best = 0.05F;

/* What reaching all the neighbours is worth, and so is a call with the target's very name. */
static const float neighbourly_chance = 0.04F;

struct matching {
    struct selection *selection;
    struct coverage_head head;
    struct names *names;
    struct subject *subjects; /* the targets, in their order, and then their neighbours */
    size_t count;
    uint32_t *slots; /* [functions + places]: the subject that a hit concerns, from 1 */
};

static uint32_t *slot_of(const struct matching *m, uint32_t id, bool is_place)
{
    return &m->slots[is_place ? m->selection->pool.functions.count + id : id];
}

static void add_hit(struct subject *subject, const struct pool *pool, uint32_t number,
                    size_t observation, uint64_t calls)
{
    uint32_t program = pool->observations[observation].program;
    int call = calls ? __builtin_ctzll(calls) : UNKNOWN_CALL;
    struct prediction match = {number, program, 1, (uint16_t)call, EVIDENCE_COVERAGE};

    buffer_append(&subject->positives, &(struct reach_positive){observation, calls},
                  sizeof(struct reach_positive));
    if (pool->programs[program].entry)
        buffer_append(&subject->matches, &match, sizeof match);
}

/* Gives the subjects from `first` on what coverage says of them. */
static bool observe(struct matching *m, size_t first, struct error *err)
{
    const struct pool *pool = &m->selection->pool;
    struct buffer hits = {0};
    bool ok = true;

    for (size_t i = 0; ok && first < m->count && i < pool->observed.count; i++) {
        ok = stop_check(pool->session->interrupted, err) &&
             pool_fetch(pool, pool->observations[i].hits, &hits, err);
        for (size_t k = 0; ok && k < LENGTH(hits, struct hit); k++) {
            const struct hit *hit = ELEMENTS(hits, struct hit) + k;
            uint32_t slot = *slot_of(m, hit->id, hit->is_place);

            if (slot > first)
                add_hit(&m->subjects[slot - 1], pool, slot - 1, i, hit->calls);
        }
    }
    for (size_t i = first; ok && i < m->count; i++)
        ok = buffer_check(&m->subjects[i].positives, err);
    buffer_release(&hits);
    return ok;
}

static void add_target(struct matching *m, const struct code_target *target)
{
    bool is_place = target->place != HASH_ABSENT;
    const struct function_table *table = &m->selection->pool.functions;
    uint32_t namesake =
        target->function && target->id == HASH_ABSENT
            ? strings_find(&table->names, target->function, strlen(target->function))
            : HASH_ABSENT;
    /* The head knows no files, so its row would be that of the namesake. */
    bool is_hidden = namesake != HASH_ABSENT && table->list[namesake].programs > 0;

    m->subjects[m->count++] =
        (struct subject){target->function, .is_settled = !target->function || is_hidden};
    if (target->id != HASH_ABSENT)
        *slot_of(m, is_place ? target->place : target->id, is_place) = (uint32_t)m->count;
}

static void add_neighbours(struct matching *m, struct aim *aim)
{
    names_find_neighbours(m->names, aim);
    for (struct neighbour_function *n = aim->neighbours; n < aim->neighbours + aim->neighbour_count;
         n++) {
        uint32_t *slot = slot_of(m, n->id, false);

        if (*slot == 0) {
            m->subjects[m->count] = (struct subject){m->selection->pool.functions.list[n->id].name,
                                                     .is_neighbour = true};
            *slot = (uint32_t)++m->count;
        }
        n->subject = *slot - 1;
    }
}

static int by_program(const void *left, const void *right)
{
    const struct prediction *a = left, *b = right;

    if (a->program != b->program)
        return a->program < b->program ? -1 : 1;
    return a->evidence - b->evidence;
}

/* Leaves one match for each program. Coverage outranks any prediction, even a sure one. */
static void merge_matches(struct buffer *matches)
{
    struct prediction *list = ELEMENTS(*matches, struct prediction);
    size_t count = LENGTH(*matches, struct prediction), kept = 0;

    if (count > 1)
        qsort(list, count, sizeof *list, by_program);
    for (size_t i = 0; i < count; i++) {
        if (list[i].evidence != EVIDENCE_COVERAGE)
            list[i].chance = at_most(list[i].chance, 0.999F);
        if (kept == 0 || list[kept - 1].program != list[i].program)
            list[kept++] = list[i];
        else if (list[i].chance > list[kept - 1].chance)
            list[kept - 1] = list[i];
        else if (list[kept - 1].call == UNKNOWN_CALL)
            list[kept - 1].call = list[i].call;
    }
    buffer_truncate(matches, kept * sizeof *list);
}

/* Room for scoring every program by one target's neighbours. */
struct nearness {
    float *sums, *largest; /* [programs] */
    uint16_t *calls;       /* [programs]: that of the largest term */
    float *likeness;       /* [call names] */
};

static void add_term(struct nearness *n, uint32_t program, float term, size_t call)
{
    n->sums[program] += term;
    if (term > n->largest[program]) {
        n->largest[program] = term;
        n->calls[program] = (uint16_t)call;
    }
}

/* The program's call whose name is most like the target's. */
static size_t likest_call(const struct nearness *n, const struct pool *pool, uint32_t program)
{
    size_t best = 0;

    for (size_t i = 1; i < span_length(pool->programs[program].calls); i++) {
        if (n->likeness[pool_call(pool, program, i)] > n->likeness[pool_call(pool, program, best)])
            best = i;
    }
    return best;
}

static void add_name_terms(struct nearness *n, const struct pool *pool)
{
    for (uint32_t program = 0; program < pool->index.count; program++) {
        size_t call = likest_call(n, pool, program);

        add_term(n, program, n->likeness[pool_call(pool, program, call)], call);
    }
}

/* A manager's coverage does not say which call reached the target, but a name often does. */
static void name_calls(const struct matching *m, struct aim *aim, struct nearness *n)
{
    const struct pool *pool = &m->selection->pool;

    if (!aim->target->function ||
        !names_compare_calls(m->names, aim->target->function, n->likeness))
        return;
    for (struct prediction *match = aim->matches; match < aim->matches + aim->match_count;
         match++) {
        size_t call = likest_call(n, pool, match->program);

        if (match->evidence == EVIDENCE_COVERAGE &&
            !pool->programs[match->program].is_fully_observed &&
            n->likeness[pool_call(pool, match->program, call)] > 0)
            match->call = (uint16_t)call;
    }
}

static void match_neighbours(const struct matching *m, uint32_t number, struct nearness *n,
                             struct buffer *out)
{
    const struct pool *pool = &m->selection->pool;
    const struct aim *aim = &m->selection->aims[number];

    for (size_t i = 0; i < aim->neighbour_count; i++) {
        struct buffer matches = m->subjects[aim->neighbours[i].subject].matches;

        for (size_t k = 0; k < LENGTH(matches, struct prediction); k++) {
            struct prediction match = ELEMENTS(matches, struct prediction)[k];

            add_term(n, match.program, aim->neighbours[i].weight * match.chance, match.call);
        }
    }
    if (aim->target->function && names_compare_calls(m->names, aim->target->function, n->likeness))
        add_name_terms(n, pool);
    for (uint32_t program = 0; program < pool->index.count; program++) {
        struct prediction match = {number, program, neighbourly_chance * n->sums[program],
                                   n->calls[program], EVIDENCE_NEIGHBOURS};

        if (pool->programs[program].entry && match.chance >= PREDICTOR_LEAST_CHANCE)
            buffer_append(out, &match, sizeof match);
        n->sums[program] = n->largest[program] = 0;
    }
}

static bool fill_aim(const struct matching *m, uint32_t number, struct nearness *n,
                     struct error *err)
{
    const struct pool *pool = &m->selection->pool;
    struct aim *aim = &m->selection->aims[number];
    struct subject *subject = &m->subjects[number];
    struct buffer matches = {0};
    size_t likely = 0;
    float best = 0;

    buffer_reserve(&matches, sizeof(struct prediction)); /* so that even an empty list is one */
    for (size_t i = 0; i < LENGTH(subject->matches, struct prediction); i++) {
        float chance = ELEMENTS(subject->matches, struct prediction)[i].chance;

        best = at_least(best, chance);
        likely += chance >= SELECTION_LIKELY;
    }
    for (size_t i = 0; i < LENGTH(subject->matches, struct prediction); i++) {
        const struct prediction *match = ELEMENTS(subject->matches, struct prediction) + i;

        if (match->chance >= least_of_best * best)
            buffer_append(&matches, match, sizeof *match);
    }
    if (best < weak_chance) {
        match_neighbours(m, number, n, &matches);
        merge_matches(&matches);
    }
    aim->matches = ELEMENTS(matches, struct prediction);
    aim->match_count = LENGTH(matches, struct prediction);
    if (aim->match_count > 0)
        name_calls(m, aim, n);
    aim->positives = subject->positives;
    subject->positives = (struct buffer){0};

    size_t reaching = LENGTH(aim->positives, struct reach_positive);
    aim->share = reaching > 0 ? (double)reaching / (double)pool->observed.count
                              : (double)likely / (double)pool->choosable;
    return buffer_check(&matches, err);
}

static bool fill_aims(const struct matching *m, struct error *err)
{
    const struct pool *pool = &m->selection->pool;
    struct nearness n = {memory_new(pool->index.count, sizeof(float), err),
                         memory_new(pool->index.count, sizeof(float), err),
                         memory_new(pool->index.count, sizeof(uint16_t), err),
                         memory_new(pool->call_names.index.count, sizeof(float), err)};
    bool ok = n.sums && n.largest && n.calls && n.likeness;

    for (size_t i = 0; ok && i < m->count; i++) {
        ok = buffer_check(&m->subjects[i].matches, err);
        merge_matches(&m->subjects[i].matches);
    }
    for (uint32_t i = 0; ok && i < m->selection->targets.count; i++)
        ok = stop_check(pool->session->interrupted, err) && fill_aim(m, i, &n, err);
    free(n.sums);
    free(n.largest);
    free(n.calls);
    free(n.likeness);
    return ok;
}

static bool find_matches(struct matching *m, struct error *err)
{
    struct selection *s = m->selection;
    size_t targets = s->targets.count;

    for (size_t i = 0; i < targets; i++)
        add_target(m, s->aims[i].target = &s->targets.list[i]);
    if (!observe(m, 0, err))
        return false;
    for (size_t i = 0; i < targets; i++) {
        merge_matches(&m->subjects[i].matches);

        size_t known = LENGTH(m->subjects[i].matches, struct prediction);
        m->subjects[i].is_settled |= known >= (s->top ? s->top : SELECTION_USUAL_QUOTA);
        if (known == 0)
            add_neighbours(m, &s->aims[i]);
    }
    return observe(m, targets, err) &&
           predict_subjects(&s->pool, &m->head, m->subjects, m->count, err) && fill_aims(m, err);
}

bool match_targets(struct selection *s, struct error *err)
{
    const struct function_table *table = &s->pool.functions;
    struct matching m = {.selection = s};
    /* The head's functions join the table first, so that they can be named without coverage. */
    bool ok =
        coverage_head_load(&m.head, s->pool.session->service->model, err) &&
        (m.names = names_new(&s->pool, &m.head, err)) &&
        target_set_resolve(&s->targets, table, err) &&
        (m.slots = memory_new(table->count + table->place_count, sizeof *m.slots, err)) &&
        (m.subjects =
             memory_new(s->targets.count * (1 + AIM_MOST_NEIGHBOURS), sizeof *m.subjects, err)) &&
        (s->aims = memory_new(s->targets.count, sizeof *s->aims, err)) && find_matches(&m, err);

    for (size_t i = 0; i < m.count; i++) {
        buffer_release(&m.subjects[i].positives);
        buffer_release(&m.subjects[i].matches);
    }
    coverage_head_release(&m.head);
    names_free(m.names);
    free(m.subjects);
    free(m.slots);
    return ok;
}
