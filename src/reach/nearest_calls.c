/*
 * An anchor is a call that may be why a positive reached the function. The similarity of two calls
 * is the mean of two cosines: of their vectors, and of their features weighted by rarity. A program
 * is as similar to an anchor as its nearest call. It is likely to reach the function if it is
 * similar, and if few of the known programs that missed were as similar.
 */
#include "nearest_calls.h"

#include "syzencoder/base/floats.h"

#include <stdlib.h>

enum { MOST_POSITIVES = 4, MOST_CALLS = 64, MISSES = 32 };

/* A logistic regression, fitted within the first 70% of a real campaign. */
static const float similarity_weight = 7.4F, misses_weight = -1.7F, intercept = -5.2F;

static const float least_cosine = 0.4F; /* of vectors; below it, features are not compared */
static const float tolerance = 1e-3F;   /* similarities this close are equal */
static const float surprise = 0.03F;    /* the chance that a positive is unlike all the others */
static const float least_share = 0.02F;

struct anchor {
    uint32_t call;   /* in the known set */
    size_t positive; /* that it is from */
    float share;     /* the chance that it is the one of that positive's calls */
    float feature_scale, vector_scale;
    float misses[MISSES]; /* the highest similarities of programs that missed, falling */
};

float *nearest_rarities(const struct reach_set *known, struct error *err)
{
    float *rarities = memory_new(known->features.count + 1, sizeof *rarities, err);

    for (size_t i = 0; rarities && i < known->example_calls.count; i++) {
        struct span own = known->calls[known->example_calls.ids[i]].features;

        for (size_t k = own.start; k < own.end; k++)
            rarities[known->call_features.ids[k]]++;
    }
    for (size_t i = 0; rarities && i <= known->features.count; i++)
        rarities[i] = logf((float)(known->example_calls.count + 2) / (rarities[i] + 1));
    return rarities;
}

static float sum_over_features(const struct reach_set *set, size_t call, const float *values)
{
    float sum = 0;

    for (size_t k = set->calls[call].features.start; k < set->calls[call].features.end; k++)
        sum += values[set->call_features.ids[k]];
    return sum;
}

static float scale_of(float squares)
{
    return squares > 0 ? 1 / sqrtf(squares) : 0;
}

bool call_space_init(struct call_space *space, const struct reach_set *set,
                     const struct reach_set *known, const float *rarities, struct error *err)
{
    *space = (struct call_space){set, known, memory_new(set->features.count, sizeof(float), err),
                                 memory_new(set->call_index.count, sizeof(float), err),
                                 memory_new(set->sequence_index.count, sizeof(float), err)};
    if (!space->squares || !space->feature_scales || !space->vector_scales)
        return false;
    for (size_t i = 0; i < set->features.count; i++) {
        uint32_t id = hash_index_find(&known->features, set->features.hashes[i]);
        float rarity = rarities[id == HASH_ABSENT ? known->features.count : id];

        space->squares[i] = rarity * rarity;
    }
    for (size_t i = 0; i < set->call_index.count; i++)
        space->feature_scales[i] = scale_of(sum_over_features(set, i, space->squares));
    for (size_t i = 0; i < set->sequence_index.count; i++) {
        const float *vector = set->vectors + i * set->width;

        space->vector_scales[i] = scale_of(reach_dot(vector, vector, set->width));
    }
    return true;
}

void call_space_release(struct call_space *space)
{
    free(space->squares);
    free(space->feature_scales);
    free(space->vector_scales);
}

/* Room to compare anchors with a space, one at a time. */
struct comparison {
    const struct call_space *space;
    float *shared;  /* [features]: the squares of those that the anchor has, else 0 */
    float *cosines; /* [sequences] */
    float *by_call; /* [calls]: the similarities */
};

static bool comparison_init(struct comparison *c, const struct call_space *space, struct error *err)
{
    const struct reach_set *set = space->set;
    size_t features = set->features.count, sequences = set->sequence_index.count;
    float *room = memory_new(features + sequences + set->call_index.count, sizeof *room, err);

    if (room)
        *c = (struct comparison){space, room, room + features, room + features + sequences};
    return room != NULL;
}

static void mark_shared(struct comparison *c, const struct anchor *anchor, bool on)
{
    const struct reach_set *known = c->space->known;
    struct span own = known->calls[anchor->call].features;

    for (size_t k = own.start; k < own.end; k++) {
        uint32_t id = hash_index_find(&c->space->set->features,
                                      known->features.hashes[known->call_features.ids[k]]);

        if (id != HASH_ABSENT)
            c->shared[id] = on ? c->space->squares[id] : 0;
    }
}

static void compare(struct comparison *c, const struct anchor *anchor)
{
    const struct call_space *space = c->space;
    const struct reach_set *set = space->set;
    const float *vector = reach_vector(space->known, anchor->call);

    for (size_t i = 0; i < set->sequence_index.count; i++)
        c->cosines[i] = reach_dot(vector, set->vectors + i * set->width, set->width) *
                        anchor->vector_scale * space->vector_scales[i];
    mark_shared(c, anchor, true);
    for (size_t i = 0; i < set->call_index.count; i++) {
        float cosine = c->cosines[set->calls[i].sequence];
        float scale = anchor->feature_scale * space->feature_scales[i];

        c->by_call[i] =
            cosine < least_cosine ? 0 : (cosine + sum_over_features(set, i, c->shared) * scale) / 2;
    }
    mark_shared(c, anchor, false);
}

static float similarity_of(const struct comparison *c, size_t example, uint16_t *call)
{
    return reach_best_call(c->space->set, example, c->by_call, call);
}

static float chance_at(float similarity, size_t misses)
{
    return (float)sigmoid(similarity_weight * similarity + misses_weight * log1pf((float)misses) +
                          intercept);
}

static float chance_of(const struct anchor *anchor, float similarity)
{
    size_t misses = 0;

    if (similarity <= anchor->misses[MISSES - 1])
        return 0;
    while (misses < MISSES && anchor->misses[misses] >= similarity - tolerance)
        misses++;
    return chance_at(similarity, misses);
}

static void add_miss(struct anchor *anchor, float similarity)
{
    size_t at = MISSES - 1;

    if (similarity <= anchor->misses[at])
        return;
    for (; at > 0 && anchor->misses[at - 1] < similarity; at--)
        anchor->misses[at] = anchor->misses[at - 1];
    anchor->misses[at] = similarity;
}

/* Fills in the misses. Returns how likely the known labels are, if the anchor is the cause. */
static double weigh_anchor(struct anchor *anchor, struct comparison *c,
                           const struct reach_function *function, size_t first_used)
{
    double likelihood = 1;
    uint16_t call;

    compare(c, anchor);
    for (size_t example = 0, next = 0; example < c->space->set->count; example++) {
        if (next < function->positive_count && function->positives[next].example == example)
            next++;
        else
            add_miss(anchor, similarity_of(c, example, &call));
    }
    for (size_t i = 0; i < MISSES; i++)
        likelihood *= 1 - chance_at(anchor->misses[i], i);
    for (size_t i = first_used; i < function->positive_count; i++)
        likelihood *=
            chance_of(anchor, similarity_of(c, function->positives[i].example, &call)) + surprise;
    return likelihood;
}

static void add_anchors(struct nearest_calls *model, struct comparison *c,
                        const struct reach_function *function, size_t positive, size_t first_used)
{
    const struct reach_set *set = c->space->set;
    struct span calls = set->examples[function->positives[positive].example].calls;
    uint64_t reaching = function->positives[positive].calls;
    struct anchor *own = model->anchors + model->count;
    size_t count = 0;
    float total = 0;

    for (size_t i = 0; i < min_size(span_length(calls), MOST_CALLS); i++) {
        uint32_t call = set->example_calls.ids[calls.start + i];

        if (reaching && !(reaching >> i & 1))
            continue;
        own[count] =
            (struct anchor){call, positive, .feature_scale = c->space->feature_scales[call],
                            .vector_scale = c->space->vector_scales[set->calls[call].sequence]};
        own[count].share = (float)weigh_anchor(&own[count], c, function, first_used);
        total += own[count++].share;
    }
    for (size_t i = 0; i < count; i++) {
        own[i].share /= total;
        if (own[i].share >= at_most(least_share, 1 / (float)(count + 1)))
            model->anchors[model->count++] = own[i];
    }
}

bool nearest_calls_fit(struct nearest_calls *model, const struct call_space *known,
                       const struct reach_function *function, struct error *err)
{
    size_t used = min_size(function->positive_count, MOST_POSITIVES);
    size_t first_used = function->positive_count - used;
    struct comparison c;

    model->anchors = memory_new(used * MOST_CALLS, sizeof *model->anchors, err);
    if (!model->anchors || !comparison_init(&c, known, err))
        return false;
    for (size_t i = first_used; i < function->positive_count; i++)
        add_anchors(model, &c, function, i, first_used);
    free(c.shared);
    return true;
}

/* A program's chance is a mixture over one positive's anchors, and the best over the positives. */
struct tally {
    float sum, best, largest_term;
    uint16_t call;
};

static void add_anchor_terms(struct tally *tallies, struct comparison *c,
                             const struct anchor *anchor, bool starts_positive)
{
    compare(c, anchor);
    for (size_t example = 0; example < c->space->set->count; example++) {
        struct tally *tally = &tallies[example];
        uint16_t call;
        float term = anchor->share * chance_of(anchor, similarity_of(c, example, &call));

        tally->sum = (starts_positive ? 0 : tally->sum) + term;
        tally->best = at_least(tally->best, tally->sum);
        if (term > tally->largest_term) {
            tally->largest_term = term;
            tally->call = call;
        }
    }
}

bool nearest_calls_predict(const struct nearest_calls *model, const struct call_space *space,
                           uint32_t function, struct buffer *predictions, struct error *err)
{
    struct tally *tallies = memory_new(space->set->count, sizeof *tallies, err);
    struct comparison c = {0};
    bool ok = tallies && comparison_init(&c, space, err);

    for (size_t i = 0; ok && i < model->count; i++)
        add_anchor_terms(tallies, &c, &model->anchors[i],
                         i > 0 && model->anchors[i].positive != model->anchors[i - 1].positive);
    for (uint32_t example = 0; ok && example < space->set->count; example++) {
        struct prediction prediction = {function, example, tallies[example].best,
                                        tallies[example].call, EVIDENCE_NEAREST_CALLS};

        if (prediction.chance >= PREDICTOR_LEAST_CHANCE)
            buffer_append(predictions, &prediction, sizeof prediction);
    }
    free(tallies);
    free(c.shared);
    return ok;
}
