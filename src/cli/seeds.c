#include "seeds.h"

#include "results.h"
#include "syzencoder/base/log.h"
#include "syzencoder/formats/corpus.h"

#include <stdlib.h>
#include <string.h>

struct seed {
    char key[CORPUS_KEY_SIZE];
    double probability;
    size_t arrival;
    struct buffer text; /* what the output gets: the program, or its result's line */
};

/* Up to twice `top` are held and then cut to the best, so each costs log(top) comparisons. */
struct seeds {
    size_t label, top;
    bool as_corpus;
    struct seed *list;
    size_t count, capacity, arrivals;
    double floor; /* `top` of those held are at least this likely; negative until then */
};

static int by_rank(const void *left, const void *right)
{
    const struct seed *a = left, *b = right;

    if (a->probability != b->probability)
        return a->probability > b->probability ? -1 : 1;
    return (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

static int by_key_then_rank(const void *left, const void *right)
{
    const struct seed *a = left, *b = right;
    int order = strcmp(a->key, b->key);

    return order ? order : by_rank(a, b);
}

static void seeds_truncate(struct seeds *seeds, size_t count)
{
    while (seeds->count > count)
        buffer_release(&seeds->list[--seeds->count].text);
}

/* Leaves the best `top` distinct programs, in order. Some must be held. */
static void seeds_keep_best(struct seeds *seeds)
{
    struct seed *list = seeds->list;
    size_t distinct = 1;

    qsort(list, seeds->count, sizeof *list, by_key_then_rank);
    for (size_t i = 1; i < seeds->count; i++) {
        if (strcmp(list[i].key, list[distinct - 1].key) == 0)
            buffer_release(&list[i].text);
        else
            list[distinct++] = list[i];
    }
    seeds->count = distinct;
    qsort(list, seeds->count, sizeof *list, by_rank);
    seeds_truncate(seeds, seeds->top);
    if (seeds->count == seeds->top)
        seeds->floor = list[seeds->top - 1].probability;
}

static bool offer_seed(void *data, const struct pipeline_result *result, struct error *err)
{
    struct seeds *seeds = data;
    double probability = result->query->results->probabilities[seeds->label];

    if (probability <= seeds->floor)
        return true;

    struct seed *list =
        memory_grow(seeds->list, &seeds->capacity, seeds->count + 1, sizeof *list, err);
    if (!list)
        return false;
    seeds->list = list;

    struct seed *seed = &list[seeds->count++];
    *seed = (struct seed){.probability = probability, .arrival = seeds->arrivals++};
    if (!corpus_text_of(&seed->text, result->text.data, result->text.size, err))
        return false;
    /* --raw accepts text without a call. */
    if (seed->text.size == 0) {
        seeds_truncate(seeds, seeds->count - 1);
        return true;
    }
    corpus_key_of(seed->key, seed->text.data, seed->text.size);
    if (!seeds->as_corpus) {
        buffer_truncate(&seed->text, 0);
        results_write_line(&seed->text, result, false);
    }
    if (!buffer_check(&seed->text, err))
        return false;
    if (seeds->count == 2 * seeds->top)
        seeds_keep_best(seeds);
    return true;
}

static bool write_corpus(const struct seeds *seeds, struct error *err)
{
    struct buffer file = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < seeds->count; i++)
        ok = corpus_add(&file, seeds->list[i].text.data, seeds->list[i].text.size, err);
    ok = ok && corpus_save(&file, session_output_path(), err);
    if (ok)
        log_info("wrote %zu programs to %s, with probabilities from %.3g down to %.3g",
                 seeds->count, session_output_path(), seeds->list[0].probability,
                 seeds->list[seeds->count - 1].probability);
    buffer_release(&file);
    return ok;
}

static bool write_lines(const struct seeds *seeds, struct error *err)
{
    struct buffer out = {0};

    for (size_t i = 0; i < seeds->count; i++)
        buffer_append(&out, seeds->list[i].text.data, seeds->list[i].text.size);
    return results_print(&out, err);
}

bool seeds_write(struct session *session, struct operands inputs, size_t label, size_t top,
                 struct error *err)
{
    struct seeds seeds = {label, top, corpus_is_path(session_output_path()), .floor = -1};
    struct pipeline_consumer consumer = {
        .take = offer_seed, .data = &seeds, .wants_text = true, .warns_of_cuts = seeds.as_corpus};
    bool ok = results_may_print(err) && pipeline_run(session, inputs, &consumer, err);

    if (ok && seeds.count == 0)
        ok = error_set(err, ERROR_INVALID, "there is no program to choose from");
    if (ok && seeds.count > 0) {
        seeds_keep_best(&seeds);
        ok = seeds.as_corpus ? write_corpus(&seeds, err) : write_lines(&seeds, err);
    }
    seeds_truncate(&seeds, 0);
    free(seeds.list);
    return ok;
}
