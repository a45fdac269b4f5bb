#include "pipeline.h"
#include "results.h"
#include "syzencoder/base/log.h"
#include "syzencoder/search/nearest.h"
#include "syzencoder/syz/walk.h"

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

struct search {
    struct session *session;
    struct nearest nearest;
    char **files; /* all that the inputs stand for */
    size_t count, capacity;
    json_t *wanted;  /* what the journal of saved vectors must say; NULL until one is met */
    float *vector;   /* room for one that was saved */
    bool unverified; /* this file has no journal to check its vectors by */
};

static bool add_file(struct search *search, const char *path, struct error *err)
{
    char **files =
        memory_grow(search->files, &search->capacity, search->count + 1, sizeof *files, err);

    if (!files)
        return false;
    search->files = files;
    files[search->count] = memory_copy(path, strlen(path), err);
    return files[search->count++] != NULL;
}

static bool check_saved(struct search *search, const char *path, struct error *err)
{
    if (!search->wanted) {
        json_t *own = json_pack("{ss}", "pooling", pooling_names[POOLING_MEAN]);

        search->wanted = session_describe(search->session, own, err);
        json_decref(own);
    }
    return search->wanted && store_check(path, search->wanted, err);
}

/* Saved vectors that do not fit are found here, before hours go into the other inputs. */
static bool list_files(struct search *search, struct operands inputs, struct error *err)
{
    struct walk *walk = walk_new(inputs.values, inputs.count, &inputs_filter, err);
    bool ok = walk != NULL;
    const char *path;

    for (enum walk_status found; ok && (found = walk_next(walk, &path, err)) != WALK_END;) {
        /* The reader will meet the same fault, and report it then. */
        if (found == WALK_FAULT)
            ok = err->kind != ERROR_MEMORY && add_file(search, path, err);
        else if (!store_is_companion(path))
            ok = (!store_is_at(path) || check_saved(search, path, err)) &&
                 add_file(search, path, err);
    }
    walk_free(walk);
    if (ok && search->count == 0)
        log_warning("the input holds no program");
    return ok;
}

static bool add_probe(void *data, const struct pipeline_result *result, struct error *err)
{
    return nearest_add_probe(data, result->origin, result->query->results->vectors.values, err);
}

static bool read_probes(struct search *search, struct operands probes, struct error *err)
{
    struct pipeline_consumer consumer = {.take = add_probe, .data = &search->nearest};

    return pipeline_run(search->session, probes, &consumer, err) &&
           (search->nearest.count > 0 ||
            error_set(err, ERROR_INVALID, "the query holds no program"));
}

static void offer_row(void *data, json_t *origin, const float *vector)
{
    nearest_offer(data, origin, vector);
}

static bool offer_program(void *data, const struct pipeline_result *result, struct error *err)
{
    struct search *search = data;

    (void)err;
    nearest_offer(&search->nearest, result->origin, result->query->results->vectors.values);
    return true;
}

static bool offer_record(void *data, const struct reader_item *item)
{
    struct search *search = data;

    if (!store_read_embedding(search->vector, search->nearest.width, item->record))
        return false;
    if (search->unverified)
        log_warning(
            "%s: nothing says which model made these saved vectors; they are taken on trust",
            item->place);
    search->unverified = false;

    json_t *place = pipeline_origin_of(item), *origin = store_origin_of(item->record, place);
    if (origin)
        nearest_offer(&search->nearest, origin, search->vector);
    json_decref(origin);
    json_decref(place);
    return origin != NULL;
}

/* Neighbouring files that hold programs share a pipeline, which keeps the cores busy. */
static bool search_files(struct search *search, struct error *err)
{
    struct pipeline_consumer consumer = {offer_program, offer_record, .data = search};
    struct nearest *nearest = &search->nearest;
    bool ok = true;

    for (size_t start = 0, end; ok && start < search->count; start = end) {
        char **first = search->files + start;

        search->unverified = !store_is_at(*first);
        end = start + 1;
        while (search->unverified && end < search->count && !store_is_at(search->files[end]))
            end++;
        ok = store_is_npy(*first)
                 ? store_visit_rows(*first, nearest->width, offer_row, nearest, err)
                 : pipeline_run(search->session, (struct operands){first, .count = end - start},
                                &consumer, err);
    }
    return ok;
}

static void search_release(struct search *search)
{
    while (search->count > 0)
        free(search->files[--search->count]);
    free(search->files);
    free(search->vector);
    json_decref(search->wanted);
    nearest_release(&search->nearest);
}

static bool find_nearest(struct session *session, struct operands operands, struct error *err)
{
    struct operands probes = {operands.values, .count = 1};
    struct operands inputs = {operands.values + 1, .count = operands.count - 1};
    struct search search = {
        .session = session,
        .nearest = {.width = session_width(session), .top = settings.top},
        .vector = memory_new(session_width(session), sizeof(float), err),
    };
    bool ok = search.vector && results_may_print(err) && list_files(&search, inputs, err) &&
              read_probes(&search, probes, err) && search_files(&search, err);

    if (ok) {
        struct buffer out = {0};

        nearest_write(&search.nearest, &out);
        ok = results_print(&out, err);
    }
    search_release(&search);
    return ok;
}

/* Lets the first saved vectors among the operands choose the model. */
static bool follow_saved(struct operands operands, struct error *err)
{
    struct walk *walk = walk_new(operands.values, operands.count, &inputs_filter, err);
    enum walk_status found = WALK_END;
    const char *path = NULL;

    if (!walk)
        return false;
    do
        found = walk_next(walk, &path, err);
    while (found == WALK_FAULT ? path != NULL : found == WALK_FILE && !store_is_at(path));

    bool ok = found != WALK_FAULT &&
              model_choose(&session_settings.service, NULL, found == WALK_FILE ? path : NULL, err);
    walk_free(walk);
    return ok;
}

static enum outcome similar(struct operands operands, struct error *err)
{
    if (!session_settings.service.model && !follow_saved(operands, err))
        return OUTCOME_FAILED;
    return session_run(QUERY_EMBED, find_nearest, operands, err);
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
                INPUTS_GROUP,
                SESSION_READING_GROUP,
                SESSION_OUTPUT_GROUP,
                SESSION_MODEL_GROUP,
                SESSION_COMPUTE_GROUP,
                SESSION_LIMIT_GROUP},
    .run = similar,
};
