#include "history.h"

#include "syzencoder/base/floats.h"

enum { SHORT_MEMORY = 16 }; /* in runs, like the long one */

static struct past *place_of(struct history *history, uint64_t key)
{
    struct past *bucket = history->buckets[key % HISTORY_BUCKETS];
    struct past *least = (struct past *)history_recall(history, key);

    if (least->runs > 0)
        return least;
    least = bucket + (key >> 40) % HISTORY_WAYS;
    for (struct past *past = bucket; past < bucket + HISTORY_WAYS; past++)
        least = past->runs < least->runs ? past : least;
    /* With no key that ran only once, they all age. So those that no longer come give way. */
    for (struct past *past = bucket; least->runs > 1 && past < bucket + HISTORY_WAYS; past++)
        past->runs -= past != least;
    *least = (struct past){.check = (uint16_t)(key >> 48)};
    return least;
}

static int moved(int share, int goal, float pace)
{
    return share + (int)((float)(goal - share) * pace);
}

bool history_note(struct history *history, uint64_t key, const struct lesson *lesson)
{
    struct past *past = place_of(history, key);

    past->runs += past->runs < UINT16_MAX;

    float pace = 1 / (float)past->runs, damping = sqrtf(sqrtf(pace));
    float slow = at_least(pace, 1.F / HISTORY_LONG_MEMORY),
          quick = at_least(pace, 1.F / SHORT_MEMORY);
    past->finding = (uint16_t)moved(past->finding, lesson->found ? UINT16_MAX : 0, slow);
    past->succeeding =
        (uint8_t)moved(past->succeeding, lesson->endings[ENDING_SUCCEEDED] * UINT8_MAX, quick);
    past->blocking = (uint8_t)moved(past->blocking, lesson->blocked * UINT8_MAX, quick);
    past->admitted += !lesson->endings[ENDING_TURNED_AWAY] && past->admitted < UINT8_MAX;
    past->barren = lesson->found ? 0 : past->barren + (past->barren < UINT16_MAX);
    if (lesson->found)
        past->haul = (uint8_t)((past->haul + lesson->found + 1) / 2);
    for (int i = 0; i < ENDINGS; i++) {
        int weight = past->weights[i] + (int)(lesson->steps[i] * damping * PAST_WEIGHT_UNIT);

        past->weights[i] = (int16_t)at_most(at_least((float)weight, INT16_MIN), INT16_MAX);
    }
    return past->runs == 1;
}
