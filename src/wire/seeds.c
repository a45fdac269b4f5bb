#include "syzencoder/wire/seeds.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/formats/corpus.h"
#include "syzencoder/wire/pipeline.h"

#include <stdlib.h>

struct seed {
    uint64_t hash; /* of its calls */
    double probability;
    size_t arrival;
    uint64_t user_version;
    struct buffer text; /* what the output gets: the program, or its result's line */
};

/* Up to twice `top` are held and then cut to the best, so each costs log(top) comparisons. */
struct seeds {
    size_t label, top;
    bool as_corpus;
    struct stat replaced; /* the corpus.db that is there already, or zeroed */
    struct seed *list;
    size_t count, capacity, arrivals;
    size_t unfit; /* of those that were likely enough when they came */
    double floor; /* `top` of those held are at least this likely; negative until then */
};

static int by_rank(const void *left, const void *right)
{
    const struct seed *a = left, *b = right;

    if (a->probability != b->probability)
        return a->probability > b->probability ? -1 : 1;
    return (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

/* Leaves the best `top` distinct programs, in order. Some must be held. */
static bool keep_best(struct seeds *seeds, struct error *err)
{
    struct hash_index kept = {0};
    uint32_t rank;
    bool ok = hash_index_reserve(&kept, seeds->count, err);

    qsort(seeds->list, seeds->count, sizeof *seeds->list, by_rank);
    for (size_t i = 0; i < seeds->count; i++) {
        if (ok && kept.count < seeds->top && hash_index_add(&kept, seeds->list[i].hash, &rank))
            seeds->list[rank] = seeds->list[i];
        else
            buffer_release(&seeds->list[i].text);
    }
    seeds->count = kept.count;
    if (seeds->count == seeds->top)
        seeds->floor = seeds->list[seeds->top - 1].probability;
    hash_index_release(&kept);
    return ok;
}

static bool offer_seed(void *data, struct pipeline_result *result, struct error *err)
{
    struct seeds *seeds = data;
    const struct entry *entry = result->entry;
    double probability = result->query->results->probabilities[seeds->label];
    struct traits traits;
    struct stat source;

    /* It may lie in an input folder. */
    if (seeds->replaced.st_size > 0 && stat(entry->origin.source, &source) == 0 &&
        file_is_same(&source, &seeds->replaced))
        return error_set(err, ERROR_INVALID, "%s is both an input and the output",
                         entry->origin.source);
    if (probability <= seeds->floor)
        return true;

    struct seed *list =
        memory_grow(seeds->list, &seeds->capacity, seeds->count + 1, sizeof *list, err);
    if (!list)
        return false;
    seeds->list = list;

    struct seed *seed = &list[seeds->count++];
    *seed = (struct seed){.probability = probability,
                          .arrival = seeds->arrivals++,
                          .user_version = entry->user_version};
    if (!traits_find(&traits, &seed->text, entry->text, entry->text_size, err))
        return false;
    /* --raw accepts text without a call. */
    if (seed->text.size == 0 || (seeds->as_corpus && traits.unfit)) {
        buffer_release(&list[--seeds->count].text);
        seeds->unfit++;
        return true;
    }
    seed->hash = hash_bytes(seed->text.data, seed->text.size);
    if (!seeds->as_corpus) {
        buffer_truncate(&seed->text, 0);
        pipeline_write_line(&seed->text, result, false);
    }
    return buffer_check(&seed->text, err) &&
           (seeds->count < 2 * seeds->top || keep_best(seeds, err));
}

static bool write_corpus(const struct session *session, const struct seeds *seeds,
                         struct error *err)
{
    struct corpus_writer writer = {0};
    bool ok = session_may_replace(session, session->output, err);

    for (size_t i = 0; ok && i < seeds->count; i++)
        ok = corpus_add(&writer, &seeds->list[i].text, seeds->list[i].user_version, err);
    ok = ok && corpus_save(&writer, session->output, seeds->unfit, err);
    if (ok && seeds->count > 0)
        log_info("wrote %zu programs to %s, with probabilities from %.3g down to %.3g",
                 seeds->count, session->output, seeds->list[0].probability,
                 seeds->list[seeds->count - 1].probability);
    corpus_release(&writer);
    return ok;
}

bool seeds_choose(struct session *session, struct operands inputs, size_t label, size_t top,
                  struct buffer *lines, struct error *err)
{
    struct seeds seeds = {label, top, corpus_is_path(session->output), .floor = -1};
    struct pipeline_consumer consumer = {offer_seed, .data = &seeds, .wants.text = true,
                                         .warns_of_cuts = seeds.as_corpus};

    if (seeds.as_corpus)
        stat(session->output, &seeds.replaced);

    bool ok = pipeline_run(session, inputs, &consumer, err) &&
              (seeds.arrivals > 0
                   ? keep_best(&seeds, err)
                   : error_set(err, ERROR_INVALID, "there is no program to choose from")) &&
              (!seeds.as_corpus || write_corpus(session, &seeds, err));

    for (size_t i = 0; i < seeds.count; i++) {
        if (!seeds.as_corpus)
            buffer_append(lines, seeds.list[i].text.data, seeds.list[i].text.size);
        buffer_release(&seeds.list[i].text);
    }
    free(seeds.list);
    return ok;
}
