#include "syzencoder/search/cover.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>

static size_t count_missing(struct function_set set, const bool *held)
{
    size_t missing = 0;

    for (size_t i = 0; i < set.count; i++)
        missing += !held[set.ids[i]];
    return missing;
}

static void hold(struct function_set set, bool *held)
{
    for (size_t i = 0; i < set.count; i++)
        held[set.ids[i]] = true;
}

static size_t count_ids(const struct function_set *sets, size_t count)
{
    size_t ids = 0;

    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < sets[i].count; k++)
            ids = max_size(ids, (size_t)sets[i].ids[k] + 1);
    }
    return ids;
}

/*
 * Does cover_complete(), and appends each set that it adds to `steps`, unless that is NULL.
 *
 * A set's gain only falls. So each waits on the stack of its last known gain, and is counted again
 * only when that is the highest. The stacks hold a set's index plus 1.
 */
static bool complete(const struct function_set *sets, bool *chosen, size_t count,
                     struct cover_step *steps, size_t *step_count, struct error *err)
{
    size_t largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = max_size(largest, sets[i].count);

    bool *held = memory_new(count_ids(sets, count), sizeof *held, err);
    size_t *tops = memory_new(largest + 1, sizeof *tops, err);
    size_t *below = memory_new(count, sizeof *below, err);
    bool ok = held && tops && below;

    for (size_t i = count; ok && i-- > 0;) {
        if (chosen[i])
            hold(sets[i], held);
        below[i] = tops[sets[i].count];
        tops[sets[i].count] = i + 1;
    }
    for (size_t best = largest; ok && best > 0; best--) {
        while (tops[best] != 0) {
            size_t i = tops[best] - 1, gain = count_missing(sets[i], held);

            tops[best] = below[i];
            if (gain == best) {
                chosen[i] = true;
                hold(sets[i], held);
                if (steps)
                    steps[(*step_count)++] = (struct cover_step){i, gain};
            } else {
                below[i] = tops[gain];
                tops[gain] = i + 1;
            }
        }
    }
    free(held);
    free(tops);
    free(below);
    return ok;
}

bool cover_complete(const struct function_set *sets, bool *chosen, size_t count, struct error *err)
{
    return complete(sets, chosen, count, NULL, NULL, err);
}

static void tally(struct function_set set, uint32_t *holders, int change)
{
    for (size_t i = 0; i < set.count; i++)
        holders[set.ids[i]] += (uint32_t)change;
}

static bool holds_one_alone(struct function_set set, const uint32_t *holders)
{
    for (size_t i = 0; i < set.count; i++) {
        if (holders[set.ids[i]] == 1)
            return true;
    }
    return false;
}

/* The sets that alone hold an id come first, since any cover has them. */
bool cover_fewest(const struct function_set *sets, size_t count, struct cover_step *steps,
                  size_t *step_count, struct error *err)
{
    uint32_t *holders = memory_new(count_ids(sets, count), sizeof *holders, err);
    struct function_set *kept = memory_new(count, sizeof *kept, err);
    bool *chosen = memory_new(count, sizeof *chosen, err);
    bool ok = holders && kept && chosen;

    for (size_t i = 0; ok && i < count; i++)
        tally(sets[i], holders, 1);
    for (size_t i = 0; ok && i < count; i++)
        chosen[i] = holds_one_alone(sets[i], holders);
    ok = ok && cover_complete(sets, chosen, count, err);
    for (size_t i = 0; ok && i < count; i++)
        tally(sets[i], holders, chosen[i] ? 0 : -1);

    /* Later choices can make an earlier one needless. */
    for (size_t i = count; ok && i-- > 0; chosen[i] = false) {
        if (chosen[i] && holds_one_alone(sets[i], holders))
            kept[i] = sets[i];
        else if (chosen[i])
            tally(sets[i], holders, -1);
    }
    *step_count = 0;
    ok = ok && complete(kept, chosen, count, steps, step_count, err);
    free(holders);
    free(kept);
    free(chosen);
    return ok;
}
