#include "syzencoder/campaign/outline.h"

#include "syzencoder/base/memory.h"
#include "syzencoder/base/random.h"

#include <stdlib.h>
#include <xxhash.h>

#define FACT(name) (1U << FACT_##name)
#define MAKERS     (FACT(MAKER) | FACT(MAKER_VALUE) | FACT(MAKERS_MAKER))

static uint64_t hash_of(const struct arguments *arguments, struct span text)
{
    return XXH3_64bits(arguments->text + text.start, span_length(text));
}

/* Of the call's features that state some facts. `sums` has those of each fact. */
static uint64_t sum_of(const uint64_t *sums, uint32_t facts)
{
    uint64_t sum = 0;

    for (; facts; facts &= facts - 1)
        sum += sums[__builtin_ctz(facts)];
    return sum;
}

/* Hashes every value, however deep. `latest` has the last user of what each call made. */
static uint64_t walk(struct outlined_call *calls, int index, int *latest,
                     const struct arguments *arguments)
{
    const struct argument *list = arguments->calls[index].arguments;
    struct outlined_call *call = &calls[index];
    uint64_t hash = 0;

    call->maker = call->previous = -1;
    call->nodes = list->extent;
    latest[index] = index;
    for (const struct argument *node = list; node < list + list->extent; node++) {
        uint64_t value = node->extent;

        if (node->kind == ARGUMENT_NUMBER) {
            value = node->number;
        } else if (node->kind == ARGUMENT_DATA || node->kind == ARGUMENT_UNION) {
            value = hash_of(arguments, node->name);
        } else if (node->kind == ARGUMENT_RESOURCE && node->resource.maker) {
            int maker = (int)(node->resource.maker - arguments->calls);

            call->maker = call->maker < 0 ? maker : call->maker;
            if (latest[maker] != index) {
                call->keys[KEY_STATE] += calls[latest[maker]].keys[KEY_STATE];
                call->previous = call->previous > latest[maker] ? call->previous : latest[maker];
            }
            latest[maker] = index;
        }
        hash = ((hash ^ hash >> 29) + node->kind) * 0x9e3779b97f4a7c15 + value;
    }
    return hash;
}

static void make_keys(struct outline *outline, int index, int *latest,
                      const struct arguments *arguments)
{
    const struct features *features = &outline->features;
    struct span own = features->calls[index];
    struct outlined_call *call = &outline->calls[index];
    uint64_t values = walk(outline->calls, index, latest, arguments), sums[FACTS] = {0};
    uint64_t name = features->hashes[own.start], *keys = call->keys;

    for (size_t i = own.start; i < own.end; i++)
        sums[features->fields[i] % (1 << FACT_BITS)] += features->hashes[i];

    uint64_t users = sum_of(sums, FACT(USER) | FACT(FILE_USER)), context = sum_of(sums, MAKERS);
    keys[KEY_FAMILY] = sums[FACT_FAMILY];
    keys[KEY_NAME] = name;
    keys[KEY_MAKER] = name + (call->maker < 0 ? 0 : outline->calls[call->maker].keys[KEY_NAME]);
    keys[KEY_USERS] = keys[KEY_MAKER] + users;
    keys[KEY_CONTEXT] = name + context;
    keys[KEY_SHAPE] = keys[KEY_MAKER] + sum_of(sums, FACT(KIND) | FACT(TAG) | FACT(DEEP_TAG));
    keys[KEY_ARGUMENTS] = name + values;
    keys[KEY_CALL] = name + values + context;
    keys[KEY_STATE] += name + values + users;
    for (size_t i = 0; i < CALL_KEYS; i++)
        keys[i] = random_branch(keys[i], i);
}

bool outline_make(struct outline *outline, const char *text, size_t size, struct error *err)
{
    struct program program = {0};
    struct arguments arguments = {0};
    int *latest = NULL;
    bool ok = program_parse(&program, text, size, false, err) &&
              program_check(&program, text, err) &&
              (program.call_count <= OUTLINE_MOST_CALLS ||
               error_set(err, ERROR_TOO_LARGE, "it has over %d calls", OUTLINE_MOST_CALLS)) &&
              arguments_parse(&arguments, &program, err) &&
              features_extract(&outline->features, &arguments, err) &&
              (outline->calls = memory_new(arguments.call_count, sizeof *outline->calls, err)) &&
              (latest = memory_new(arguments.call_count, sizeof *latest, err));

    for (int i = 0; ok && i < (int)arguments.call_count; i++)
        make_keys(outline, i, latest, &arguments);
    if (ok)
        outline->identity = XXH3_64bits(program.text.data, program.text.size);
    free(latest);
    arguments_release(&arguments);
    program_release(&program);
    return ok;
}

void outline_release(struct outline *outline)
{
    features_release(&outline->features);
    free(outline->calls);
}
