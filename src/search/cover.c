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

/*
 * A set's gain only falls. So each waits on the stack of its last known gain, and is counted again
 * only when that is the highest. The stacks hold a set's index plus 1.
 */
bool cover_complete(const struct function_set *sets, bool *chosen, size_t count, struct error *err)
{
    size_t ids = 0, largest = 0;

    for (size_t i = 0; i < count; i++) {
        largest = max_size(largest, sets[i].count);
        for (size_t k = 0; k < sets[i].count; k++)
            ids = max_size(ids, (size_t)sets[i].ids[k] + 1);
    }

    bool *held = memory_new(ids, sizeof *held, err);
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
