#include "clues.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/random.h"

#include <errno.h>
#include <string.h>

/* Near enough to log2(1 + x) / 8. */
static float squash(float x)
{
    return (float)(bits_of(1 + x) - bits_of(1)) * 0x1p-26F;
}

static float rarity(unsigned count)
{
    return 1 / (1 + (float)count);
}

static float finding(const struct past *past)
{
    return (float)past->finding * (1.F / UINT16_MAX);
}

static float succeeding(const struct past *past)
{
    return (float)past->succeeding * (1.F / UINT8_MAX);
}

/* Under this key, the history has the runs in which the field had a new value. */
static uint64_t field_key(uint32_t field)
{
    return random_branch(field, 0);
}

static uint64_t fresh_key(uint64_t key)
{
    return key * 0x9e3779b97f4a7c15 >> 7 ^ key << 13;
}

static struct key_clues describe_key(const struct past *past)
{
    return (struct key_clues){
        .unseen = (float)(past->runs == 0),
        .runs = squash(past->runs),
        .barren = squash(past->barren),
        .finding = squash(finding(past) * 1024),
        .succeeding = past->runs ? 2 * succeeding(past) - 1 : 0,
        .haul = squash((float)past->haul * 16 / (float)(4 + past->barren)),
    };
}

static void add_weights(int *logits, const struct past *past)
{
    for (int i = 0; i < ENDINGS; i++)
        logits[i] += past->weights[i];
}

static float chance_of(int logit)
{
    return 1 / (1 + expf((float)-logit / PAST_WEIGHT_UNIT));
}

static void add_known(struct known_clues *known, const struct past *past)
{
    float runs = past->runs, seldom = 1 / runs;

    if (past->haul > 0) {
        known->finding = at_least(known->finding, finding(past) * runs / (runs + 2));
        known->lately_found += rarity(past->barren);
    }
    known->rarity += seldom;
    known->failing_rarity += past->succeeding ? 0 : seldom;
}

static void add_unseen(struct unseen_clues *unseen, const struct past *field)
{
    float runs = at_most(field->runs, HISTORY_LONG_MEMORY);
    float yield = (finding(field) * runs + 0.05F) / (runs + 2);

    unseen->count++;
    unseen->yield += yield;
    unseen->best_yield = at_least(unseen->best_yield, yield);
    unseen->lately_found += rarity(field->barren);
    unseen->succeeding = at_least(unseen->succeeding, succeeding(field));
    unseen->new_fields += (float)(field->runs == 0);
    unseen->promise += succeeding(field) * rarity(field->barren);
}

/* Brings the sums to about the range from 0 to 1. */
static void squash_sums(struct clues *c)
{
    struct known_clues k = c->known;
    struct unseen_clues u = c->unseen;

    for (struct fact_clues *fact = c->facts; fact < c->facts + FACTS; fact++) {
        fact->unseen = 2 * squash(fact->unseen);
        fact->never_succeeded = 2 * squash(fact->never_succeeded);
    }
    c->known = (struct known_clues){squash(256 * k.finding), squash(8 * k.lately_found),
                                    squash(4 * k.rarity), squash(4 * k.failing_rarity)};
    c->unseen = (struct unseen_clues){squash(2 * u.count),        squash(256 * u.yield),
                                      squash(256 * u.best_yield), squash(32 * u.lately_found),
                                      squash(64 * u.succeeding),  squash(2 * u.new_fields),
                                      squash(32 * u.promise)};
}

static void describe_features(struct clues *c, int *logits, const struct features *features,
                              struct span own, const struct history *history)
{
    unsigned never_admitted = 0, never_succeeded = 0;
    float seldom_admitted = 0;

    for (size_t i = own.start; i < own.end; i++) {
        const struct past *past = history_recall(history, features->hashes[i]);
        struct fact_clues *fact = &c->facts[features->fields[i] % (1 << FACT_BITS)];

        add_weights(logits, past);
        fact->rarest = at_least(fact->rarest, rarity(past->runs));
        never_admitted += past->admitted == 0;
        never_succeeded += past->succeeding == 0;
        seldom_admitted += rarity(past->admitted);
        if (past->runs > 0) {
            fact->never_succeeded += (float)(past->succeeding == 0);
            add_known(&c->known, past);
        } else {
            fact->unseen++;
            add_unseen(&c->unseen, history_recall(history, field_key(features->fields[i])));
        }
    }
    c->depth.never_admitted = 2 * squash((float)never_admitted);
    c->depth.never_succeeded = 2 * squash((float)never_succeeded);
    c->depth.seldom_admitted = 2 * squash(seldom_admitted);
    squash_sums(c);
}

/* A new value matters only if the call gets far enough to use it. */
static void describe_depth(struct depth_clues *d, const int *logits, const struct past *const *keys)
{
    float succeeds = d->endings[ENDING_SUCCEEDED] = chance_of(logits[ENDING_SUCCEEDED]);
    float enters = 1 - (d->endings[ENDING_TURNED_AWAY] = chance_of(logits[ENDING_TURNED_AWAY]));

    d->doubt = 4 * succeeds * (1 - succeeds);
    d->name_admitted = squash(keys[KEY_NAME]->admitted);
    d->shape_rarity = rarity(keys[KEY_SHAPE]->admitted);
    d->arguments_rarity = rarity(keys[KEY_ARGUMENTS]->admitted);
    d->first_success = succeeds * d->never_succeeded;
    d->first_admission = enters * d->never_admitted;
    d->first_shape = enters * d->shape_rarity;
    d->first_arguments = enters * d->arguments_rarity;
    d->name_surprise = succeeds * (1 - succeeding(keys[KEY_NAME]));
    d->maker_surprise = succeeds * (1 - succeeding(keys[KEY_MAKER]));
}

static void describe_setting(struct clues *clues, size_t index, const struct outlined_call *call)
{
    struct setting_clues *s = &clues[index].setting;

    s->size = squash((float)call->nodes);
    s->position = squash((float)index);
    s->maker_will_succeed = 1;
    if (call->maker < 0)
        return;

    const struct clues *maker = &clues[call->maker], *previous = &clues[call->previous];
    s->has_maker = 1;
    s->maker_will_succeed = maker->depth.endings[ENDING_SUCCEEDED];
    s->maker_succeeding = maker->keys[KEY_CALL].succeeding;
    s->maker_shape_succeeding = maker->keys[KEY_SHAPE].succeeding;
    s->maker_unseen = maker->keys[KEY_CALL].unseen;
    s->maker_finding = maker->keys[KEY_NAME].finding;
    s->previous_unseen = previous->keys[KEY_STATE].unseen;
    s->previous_succeeding = previous->keys[KEY_SHAPE].succeeding;
    s->previous_haul = previous->keys[KEY_CALL].haul;
    s->previous_yield = previous->unseen.best_yield;
}

INLINE void prefetch(const struct history *history, const struct outline *outline, size_t index)
{
    if (index == outline->features.call_count)
        return;

    struct span own = outline->features.calls[index];
    for (size_t k = 0; k < CALL_KEYS; k++)
        history_prefetch(history, outline->calls[index].keys[k]);
    for (size_t k = 0; k < WIDE_KEYS; k++)
        history_prefetch(history, fresh_key(outline->calls[index].keys[k]));
    for (size_t i = own.start; i < own.end; i++)
        history_prefetch(history, outline->features.hashes[i]);
}

float clues_gather(struct clues *clues, const struct outline *outline,
                   const struct history *history)
{
    const struct features *features = &outline->features;
    float none_blocks = 1;

    prefetch(history, outline, 0);
    memset(clues, 0, features->call_count * sizeof *clues);
    for (size_t i = 0; i < features->call_count; i++) {
        const struct outlined_call *call = &outline->calls[i];
        const struct past *keys[CALL_KEYS];
        int logits[ENDINGS] = {0};
        float blocks = 0;

        prefetch(history, outline, i + 1);
        for (size_t k = 0; k < CALL_KEYS; k++) {
            keys[k] = history_recall(history, call->keys[k]);
            clues[i].keys[k] = describe_key(keys[k]);
            add_weights(logits, keys[k]);
            /* The narrowest key that has run knows best. */
            blocks = keys[k]->runs > 0 ? (float)keys[k]->blocking / UINT8_MAX : blocks;
        }
        for (size_t k = 0; k < WIDE_KEYS; k++)
            clues[i].fresh[k] = describe_key(history_recall(history, fresh_key(call->keys[k])));
        describe_features(&clues[i], logits, features, features->calls[i], history);
        describe_depth(&clues[i].depth, logits, keys);
        describe_setting(clues, i, call);
        none_blocks *= 1 - blocks;
    }
    return 1 - none_blocks;
}

static bool turns_away(int error)
{
    return error == EBADF || error == ENOTTY || error == ENOTSOCK || error == ENOENT ||
           error == ENOTDIR || error == ENODEV || error == ENOPROTOOPT || error == EOPNOTSUPP;
}

static struct lesson lesson_of(const struct history *history, const struct outline *outline,
                               size_t index)
{
    const struct outlined_call *call = &outline->calls[index];
    struct span own = outline->features.calls[index];
    struct lesson lesson = {(uint8_t)min_size(call->found, UINT8_MAX),
                            call->error == OUTLINE_UNFINISHED,
                            .endings = {call->error == 0, turns_away(call->error)}};
    int logits[ENDINGS] = {0};

    for (size_t k = 0; k < CALL_KEYS; k++)
        add_weights(logits, history_recall(history, call->keys[k]));
    for (size_t i = own.start; i < own.end; i++)
        add_weights(logits, history_recall(history, outline->features.hashes[i]));
    for (int i = 0; i < ENDINGS; i++)
        lesson.steps[i] = ((float)lesson.endings[i] - chance_of(logits[i])) /
                          sqrtf((float)(span_length(own) + CALL_KEYS));
    return lesson;
}

void clues_note(struct history *history, const struct outline *outline)
{
    const struct features *features = &outline->features;

    for (size_t c = 0; c < features->call_count; c++) {
        const uint64_t *keys = outline->calls[c].keys;
        bool is_fresh = history_recall(history, keys[KEY_STATE])->runs == 0;

        prefetch(history, outline, c + 1);

        struct lesson lesson = lesson_of(history, outline, c);
        for (size_t k = 0; k < CALL_KEYS; k++)
            history_note(history, keys[k], &lesson);
        for (size_t k = 0; is_fresh && k < WIDE_KEYS; k++)
            history_note(history, fresh_key(keys[k]), &lesson);
        for (size_t i = features->calls[c].start; i < features->calls[c].end; i++) {
            if (history_note(history, features->hashes[i], &lesson))
                history_note(history, field_key(features->fields[i]), &lesson);
        }
    }
}
