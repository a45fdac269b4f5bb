#include "dataset.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/random.h"
#include "syzencoder/input/input.h"
#include "syzencoder/syz/reader.h"

#include <stdlib.h>
#include <string.h>

struct reading {
    struct dataset *dataset;
    const struct tokenizer *tokenizer;
    struct input_options options;
    struct labels *labels;
    uint64_t seed;
    size_t truncated, warned;
};

static bool append(struct reading *reading, const struct tokens *tokens, size_t label,
                   struct error *err)
{
    struct dataset *set = reading->dataset;
    struct example *examples =
        memory_grow(set->examples, &set->capacity, set->count + 1, sizeof *examples, err);

    if (!examples)
        return false;
    set->examples = examples;

    uint32_t *ids =
        memory_grow(set->ids, &set->token_capacity, set->tokens + tokens->count, sizeof *ids, err);
    if (!ids)
        return false;
    set->ids = ids;
    memcpy(ids + set->tokens, tokens->ids, tokens->count * sizeof *ids);
    set->tokens += tokens->count;

    uint64_t hash = reading->seed;
    for (size_t i = 0; i < tokens->count; i++)
        hash = random_branch(hash, tokens->ids[i]);
    examples[set->count++] = (struct example){NULL, tokens->count, label, hash};
    return true;
}

static bool take_program(void *context, const struct reader_item *item, struct error *err)
{
    struct reading *reading = context;
    struct input input = {0};
    size_t label = 0;
    bool ok =
        input_prepare(&input, reading->tokenizer, item->text, item->size, &reading->options, err) &&
        (!reading->labels ||
         labels_find(reading->labels, &label, json_object_get(item->record, "label"), err)) &&
        append(reading, &input.tokens, label, err);

    if (ok && input.warning_count > 0 && reading->warned++ == 0)
        log_warning("%s: %s", item->place, input.warnings[0]);
    reading->truncated += input.tokens.truncated;
    input_release(&input);
    return ok;
}

/* Until the last program is in, both the ids and the labels may still move. */
static void settle(struct dataset *dataset, struct labels *labels)
{
    size_t moved_to[HEAD_MOST_CLASSES] = {0};
    const uint32_t *next = dataset->ids;

    if (labels)
        labels_sort(labels, moved_to);
    for (size_t i = 0; i < dataset->count; i++) {
        struct example *example = &dataset->examples[i];

        example->ids = next;
        example->label = moved_to[example->label];
        next += example->count;
        dataset->hash = random_branch(dataset->hash ^ example->hash, example->label);
    }
}

bool dataset_read(struct dataset *dataset, const struct run *run, const struct tokenizer *tokenizer,
                  size_t max_tokens, struct labels *labels, struct error *err)
{
    struct reading reading = {
        dataset, tokenizer, {.max_tokens = max_tokens}, labels, .seed = run->seed};

    if (!reader_visit(run->inputs, run->input_count, take_program, &reading, run->stop, err))
        return false;
    settle(dataset, labels);
    if (reading.warned > 1)
        log_warning("%zu programs have warnings: syzencoder tokenize lists them", reading.warned);
    log_info("read %zu programs of %zu tokens; %zu were cut to %zu", dataset->count,
             dataset->tokens, reading.truncated, max_tokens);
    return true;
}

void dataset_release(struct dataset *dataset)
{
    free(dataset->examples);
    free(dataset->ids);
    *dataset = (struct dataset){0};
}

bool choose_max_tokens(size_t *out, const struct run *run, size_t usual, size_t most,
                       struct error *err)
{
    *out = run->max_tokens > 0 ? run->max_tokens : usual;
    return *out <= most ||
           error_set(err, ERROR_INVALID, "--max-tokens is %zu, but the model reads at most %zu",
                     *out, most);
}
