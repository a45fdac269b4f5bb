#include "npy.h"
#include "pipeline.h"
#include "results.h"
#include "saved.h"
#include "syzencoder/base/floats.h"
#include "syzencoder/base/log.h"

#include <fts.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct settings {
    size_t top;
} settings;

static const struct option_spec specs[] = {
    {"top", OPTION_COUNT, offsetof(struct settings, top), "N", "10", "How many programs to list.",
     .minimum = 1, .maximum = 100000, .letter = 'k', .flag_only = true},
    {0},
};

static const struct option_spec embedding_specs[] = {SESSION_OVERFLOW_OPTION, {0}};

struct neighbour {
    json_t *id;
    double similarity;
};

/* One program of the query, and the nearest so far, the very nearest first. */
struct probe {
    json_t *id;
    float *vector; /* of unit length */
    struct neighbour *nearest;
    size_t count;
};

struct search {
    size_t width;
    struct probe *probes;
    size_t count, capacity;
    float *vector;   /* room for one that was saved */
    bool unverified; /* saved vectors would come without a journal */
};

static bool add_probe(void *data, const struct pipeline_result *result, struct error *err)
{
    struct search *search = data;
    struct probe *probes =
        memory_grow(search->probes, &search->capacity, search->count + 1, sizeof *probes, err);
    size_t count;

    if (!probes)
        return false;
    search->probes = probes;

    struct probe *probe = &probes[search->count++];
    *probe = (struct probe){
        .id = json_incref((json_t *)result->id),
        .vector = memory_copy(query_vectors(result->query, 0, &count),
                              search->width * sizeof(float), err),
        .nearest = memory_new(settings.top, sizeof *probe->nearest, err),
    };
    if (probe->vector)
        floats_normalize(probe->vector, search->width);
    return probe->vector && probe->nearest;
}

static void offer(struct probe *probe, json_t *id, double similarity)
{
    if (probe->count == settings.top) {
        if (similarity <= probe->nearest[probe->count - 1].similarity)
            return;
        json_decref(probe->nearest[--probe->count].id);
    }

    size_t at = probe->count++;
    for (; at > 0 && probe->nearest[at - 1].similarity < similarity; at--)
        probe->nearest[at] = probe->nearest[at - 1];
    probe->nearest[at] = (struct neighbour){json_incref(id), similarity};
}

static void compare(void *data, json_t *id, const float *vector)
{
    struct search *search = data;
    double length = sqrt(floats_dot(vector, vector, search->width));

    for (struct probe *probe = search->probes; probe < search->probes + search->count; probe++)
        offer(probe, id,
              length > 0 ? floats_dot(probe->vector, vector, search->width) / length : 0);
}

static bool compare_program(void *data, const struct pipeline_result *result, struct error *err)
{
    size_t count;

    (void)err;
    compare(data, (json_t *)result->id, query_vectors(result->query, 0, &count));
    return true;
}

/* `place` is PATH:LINE. */
static bool has_journal(const char *place)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%.*s", (int)(strrchr(place, ':') - place), place);
    return saved_has_journal(path);
}

static bool compare_record(void *data, const struct reader_item *item)
{
    struct search *search = data;

    if (!saved_read_record(search->vector, search->width, item->record))
        return false;
    if (search->unverified && !has_journal(item->place))
        log_warning(
            "%s: nothing says which model made these saved vectors; they are taken on trust",
            item->place);
    search->unverified = false;

    json_t *id = pipeline_id_of(item);
    compare(search, id, search->vector);
    json_decref(id);
    return true;
}

static bool is_saved(const char *path)
{
    return npy_is_path(path) || saved_has_journal(path);
}

/* Folders are walked too, as the reader will find the saved vectors in them. */
static bool check_saved(struct session *session, struct operands inputs, struct error *err)
{
    json_t *wanted = NULL;
    bool ok = true;

    for (size_t i = 0; ok && i < inputs.count; i++) {
        FTS *walk = fts_open((char *[]){inputs.values[i], NULL}, FTS_LOGICAL, NULL);

        for (const FTSENT *entry; ok && walk && (entry = fts_read(walk));) {
            if (entry->fts_info != FTS_F || !is_saved(entry->fts_path))
                continue;
            if (!wanted)
                wanted = session_describe(
                    session, json_pack("{ss}", "pooling", pooling_names[POOLING_MEAN]), err);
            ok = wanted && saved_check(entry->fts_path, wanted, err);
        }
        if (walk)
            fts_close(walk);
    }
    json_decref(wanted);
    return ok;
}

/* Neighbouring inputs that hold programs share a pipeline, which keeps the cores busy. */
static bool search_inputs(struct session *session, struct search *search, struct operands inputs,
                          struct error *err)
{
    struct pipeline_consumer consumer = {compare_program, compare_record, search, NULL};
    bool ok = true;

    for (size_t start = 0, end; ok && start < inputs.count; start = end) {
        char **first = inputs.values + start;

        search->unverified = !is_saved(*first);
        for (end = start + 1;
             search->unverified && end < inputs.count && !is_saved(inputs.values[end]);)
            end++;
        ok = npy_is_path(*first)
                 ? saved_visit_rows(*first, search->width, compare, search, err)
                 : pipeline_run(session, (struct operands){first, end - start}, &consumer, err);
    }
    return ok;
}

static bool print_nearest(const struct search *search, struct error *err)
{
    struct buffer out = {0};

    for (const struct probe *probe = search->probes; probe < search->probes + search->count;
         probe++) {
        for (size_t i = 0; i < probe->count; i++) {
            json_write(&out, json_pack("{sO sI sO sf}", "query", probe->id, "rank",
                                       (json_int_t)i + 1, "id", probe->nearest[i].id, "similarity",
                                       probe->nearest[i].similarity));
            buffer_puts(&out, "\n");
        }
    }

    bool ok = results_print(&out, err);
    buffer_release(&out);
    return ok;
}

static void search_release(struct search *search)
{
    for (size_t i = 0; i < search->count; i++) {
        struct probe *probe = &search->probes[i];

        while (probe->count > 0)
            json_decref(probe->nearest[--probe->count].id);
        free(probe->nearest);
        free(probe->vector);
        json_decref(probe->id);
    }
    free(search->probes);
    free(search->vector);
}

static bool find_nearest(struct session *session, struct operands operands, struct error *err)
{
    struct operands query = {operands.values, 1},
                    inputs = {operands.values + 1, operands.count - 1};
    struct search search = {.width = session_width(session)};
    struct pipeline_consumer consumer = {.take = add_probe, .data = &search};

    search.vector = memory_new(search.width, sizeof *search.vector, err);

    bool ok = search.vector && results_may_print(err) && check_saved(session, inputs, err) &&
              pipeline_run(session, query, &consumer, err) &&
              (search.count > 0 || error_set(err, ERROR_INVALID, "the query holds no program")) &&
              search_inputs(session, &search, inputs, err) && print_nearest(&search, err);
    search_release(&search);
    return ok;
}

static enum outcome similar(struct operands operands, struct error *err)
{
    return session_run("embed", &embed_operation, find_nearest, operands, err);
}

const struct command similar_command = {
    .name = "similar",
    .operands = "QUERY INPUT...",
    .fewest_operands = 2,
    .most_operands = SIZE_MAX,
    .summary = "Find the programs that are nearest to one",
    .details = "For each program in QUERY, prints JSON lines of the nearest programs by the\n"
               "cosine of their embeddings. What 'syzencoder embed' saved with the same model\n"
               "and flags may be an INPUT too, and is not computed again.\n"
               "\n" SESSION_INPUT_HELP,
    .options = {{"Flags", specs, &settings},
                {"Embedding", embedding_specs, &session_settings},
                SESSION_READING_GROUP,
                SESSION_OUTPUT_GROUP,
                SESSION_MODEL_GROUP,
                SESSION_COMPUTE_GROUP,
                SESSION_LIMIT_GROUP},
    .run = similar,
};
