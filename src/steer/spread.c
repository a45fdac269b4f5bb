/*
 * Spreads the picks over the targets. Each goes to the target that gains most from its best program
 * that is left. Among that target's equally good programs, it is the one that does most for others.
 */
#include "internal.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/stop.h"

#include <stdlib.h>

enum { LOOKAHEAD = 32 };

static const float nearly = 0.95F;     /* of the best chance, which is as good */
static const double first_known = 1e6; /* so known coverage comes before any prediction */
static const double least_miss = 0.01; /* coverage may not repeat */

/* A target's state. */
struct need {
    size_t next;   /* in its matches: those before it are picked */
    double served; /* picks, each as a share of the best that it could have had */
    double miss;   /* the chance that all of them miss */
};

struct spreading {
    struct selection *selection;
    struct need *needs;
    size_t *rows; /* [programs + 1]: where each one's matches start in the selection's */
    bool *picked; /* [programs] */
    bool ignores_common;
};

static int best_first(const void *left, const void *right)
{
    const struct prediction *a = left, *b = right;

    if (a->chance != b->chance)
        return a->chance > b->chance ? -1 : 1;
    return (a->function > b->function) - (a->function < b->function);
}

static size_t breadth(const struct spreading *s, uint32_t program)
{
    return s->rows[program + 1] - s->rows[program];
}

/* Of equals, the one for more targets comes first, and then the shorter. */
static int by_merit(const void *left, const void *right, void *context)
{
    const struct spreading *s = context;
    const struct pool_program *programs = s->selection->pool.programs;
    uint32_t a = ((const struct prediction *)left)->program;
    uint32_t b = ((const struct prediction *)right)->program;
    size_t a_size = span_length(programs[a].text), b_size = span_length(programs[b].text);
    int order = best_first(left, right);

    if (order != 0)
        return order;
    if (breadth(s, a) != breadth(s, b))
        return breadth(s, a) > breadth(s, b) ? -1 : 1;
    return a_size != b_size ? (a_size < b_size ? -1 : 1) : (a > b) - (a < b);
}

/* Lists the matches by program too, and sorts each target's. */
static bool arrange(struct spreading *s, struct error *err)
{
    struct selection *selection = s->selection;
    const struct aim *end = selection->aims + selection->targets.count;
    size_t programs = selection->pool.index.count;

    for (const struct aim *aim = selection->aims; aim < end; aim++) {
        for (size_t i = 0; i < aim->match_count; i++)
            s->rows[aim->matches[i].program]++;
    }
    for (size_t i = 1; i <= programs; i++)
        s->rows[i] += s->rows[i - 1];
    if (!(selection->matches = memory_new(s->rows[programs], sizeof *selection->matches, err)))
        return false;
    for (const struct aim *aim = selection->aims; aim < end; aim++) {
        for (size_t i = 0; i < aim->match_count; i++)
            selection->matches[--s->rows[aim->matches[i].program]] = aim->matches[i];
    }
    for (const struct aim *aim = selection->aims; aim < end; aim++) {
        qsort_r(aim->matches, aim->match_count, sizeof *aim->matches, by_merit, s);
        s->needs[aim - selection->aims].miss = 1;
        s->ignores_common |=
            selection->ignores_common && aim->match_count > 0 && !aim_is_common(aim);
    }
    return true;
}

/* The higher in a crash's stack, the more a target matters. */
static double weight_of(const struct aim *aim)
{
    return 1 / (1 + (double)aim->target->frame);
}

static double gain_of(const struct spreading *s, const struct prediction *match)
{
    const struct aim *aim = &s->selection->aims[match->function];
    const struct need *need = &s->needs[match->function];
    double weight = weight_of(aim);

    if (match->evidence == EVIDENCE_COVERAGE && aim->best_chosen < 1)
        return weight * first_known;
    return weight * match->chance * need->miss / ((1 + need->served) * (1 + need->served));
}

static bool is_served(const struct spreading *s, size_t target)
{
    const struct aim *aim = &s->selection->aims[target];
    double quota = fmax(SELECTION_USUAL_QUOTA * weight_of(aim), 1);

    return (s->ignores_common && aim_is_common(aim)) ||
           (!s->selection->top && s->needs[target].served > quota - 0.5);
}

/* The best match that is left for the neediest target, or NULL. */
static const struct prediction *neediest(struct spreading *s)
{
    const struct selection *selection = s->selection;
    const struct prediction *best = NULL;
    double best_gain = 0;

    for (size_t i = 0; i < selection->targets.count; i++) {
        const struct aim *aim = &selection->aims[i];
        struct need *need = &s->needs[i];

        while (need->next < aim->match_count && s->picked[aim->matches[need->next].program])
            need->next++;
        if (need->next == aim->match_count || is_served(s, i))
            continue;

        const struct prediction *match = &aim->matches[need->next];
        double gain = gain_of(s, match);
        if (!best || gain > best_gain ||
            (gain == best_gain && breadth(s, match->program) > breadth(s, best->program))) {
            best = match;
            best_gain = gain;
        }
    }
    return best;
}

static uint32_t most_useful(const struct spreading *s, const struct prediction *first)
{
    const struct aim *aim = &s->selection->aims[first->function];
    size_t left = (size_t)(aim->matches + aim->match_count - first);
    float least = first->evidence == EVIDENCE_COVERAGE ? 1 : nearly * first->chance;
    uint32_t best = first->program;
    double best_gain = 0;

    for (size_t i = 0; i < min_size(left, LOOKAHEAD) && first[i].chance >= least; i++) {
        uint32_t program = first[i].program;
        double gain = 0;

        for (size_t k = s->rows[program]; !s->picked[program] && k < s->rows[program + 1]; k++)
            gain += gain_of(s, &s->selection->matches[k]);
        if (gain > best_gain) {
            best = program;
            best_gain = gain;
        }
    }
    return best;
}

/* Predictions for one target tend to fail together, so each counts for half its chance. */
static void pick(struct spreading *s, uint32_t program)
{
    struct selection *selection = s->selection;
    struct span row = {s->rows[program], s->rows[program + 1]};
    struct prediction *matches = selection->matches + row.start;

    qsort(matches, span_length(row), sizeof *matches, best_first);
    for (const struct prediction *match = matches; match < matches + span_length(row); match++) {
        struct aim *aim = &selection->aims[match->function];
        struct need *need = &s->needs[match->function];
        bool is_known = match->evidence == EVIDENCE_COVERAGE;

        need->served += match->chance / aim->matches[need->next].chance;
        need->miss = fmax(is_known ? 0 : need->miss * (1 - match->chance / 2), least_miss);
        aim->best_chosen = at_least(aim->best_chosen, match->chance);
    }
    selection->picks[selection->pick_count] =
        (struct pick){program, matches->chance, matches->evidence == EVIDENCE_COVERAGE, row,
                      selection->pick_count};
    selection->pick_count++;
    s->picked[program] = true;
}

static int by_score(const void *left, const void *right)
{
    const struct pick *a = left, *b = right;

    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->turn > b->turn) - (a->turn < b->turn);
}

bool spread_picks(struct selection *selection, struct error *err)
{
    const struct pool *pool = &selection->pool;
    size_t most = selection->top ? min_size(selection->top, pool->choosable) : pool->choosable;
    struct spreading s = {selection, memory_new(selection->targets.count, sizeof *s.needs, err),
                          memory_new(pool->index.count + 1, sizeof *s.rows, err),
                          .picked = memory_new(pool->index.count, sizeof *s.picked, err)};
    bool ok = s.needs && s.rows && s.picked &&
              (selection->picks = memory_new(most, sizeof *selection->picks, err)) &&
              arrange(&s, err);

    for (const struct prediction *match;
         ok && selection->pick_count < most && (match = neediest(&s));) {
        pick(&s, most_useful(&s, match));
        ok = stop_check(pool->session->interrupted, err);
    }
    if (ok)
        qsort(selection->picks, selection->pick_count, sizeof *selection->picks, by_score);
    free(s.needs);
    free(s.rows);
    free(s.picked);
    return ok;
}
