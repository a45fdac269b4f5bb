#include "vectors.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/log.h"
#include "syzencoder/db/database.h"

#include <stdlib.h>
#include <string.h>

/* A job is small, as a request may have to wait for it. */
enum { JOB_TOKENS = 256, JOB_CALLS = 256, JOBS_PER_COMMIT = 32, EVICTED_AT_ONCE = 32 };

static const struct database_schema schema = {
    "vectors.db",
    (const char *const[]){
        "CREATE TABLE vectors (id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, vector BLOB)",
        NULL},
    .expendable = true,
};

enum { KEY_SIZE = 16 };

struct vector_store {
    sqlite3 *db; /* NULL if it could not be opened */
    size_t limit;
    bool has_warned;

    /* During vector_store_fill(). */
    struct digest encoder; /* the weights and the precision */
    size_t vector_size;
    struct buffer found;
    bool usable;
};

static void note_failure(struct vector_store *store, const struct error *err)
{
    if (!store->has_warned)
        log_warning("vectors may have to be computed again: %s", err->message);
    store->has_warned = true;
    store->usable = false;
}

struct vector_store *vector_store_open(const char *folder, size_t limit, struct error *err)
{
    struct vector_store *store = memory_new(1, sizeof *store, err);

    if (!store)
        return NULL;
    store->limit = limit;
    store->db = database_open(folder, &schema, err);
    if (!store->db)
        note_failure(store, err);
    return store;
}

void vector_store_close(struct vector_store *store)
{
    if (!store)
        return;
    database_close(store->db);
    buffer_release(&store->found);
    free(store);
}

static struct digest key_of(const struct vector_store *store, struct sequence sequence)
{
    struct digest parts[] = {store->encoder,
                             digest_of(sequence.ids, sequence.count * sizeof *sequence.ids)};

    return digest_of(parts, sizeof parts);
}

/* Returns whether it had the vector. */
static bool look_up(struct vector_store *store, const struct pooling *pooling)
{
    struct digest key = key_of(store, pooling->sequence);
    struct error err;

    buffer_truncate(&store->found, 0);
    if (store->usable &&
        !database_bytes(store->db, &store->found, "SELECT vector FROM vectors WHERE key = ?1",
                        SQL_VALUES(SQL_BLOB(key.bytes, KEY_SIZE)), &err))
        note_failure(store, &err);
    if (store->found.size != store->vector_size)
        return false;
    memcpy(pooling->out, store->found.data, store->vector_size);

    /* Damage leaves NaNs or huge numbers, and either would spoil every fit. */
    return floats_dot(pooling->out, pooling->out, store->vector_size / sizeof(float)) < 1e12;
}

static void keep(struct vector_store *store, const struct pooling *pooling)
{
    struct digest key = key_of(store, pooling->sequence);
    struct error err;

    if (store->usable &&
        !database_run(
            store->db, "INSERT OR REPLACE INTO vectors VALUES (NULL, ?1, ?2)",
            SQL_VALUES(SQL_BLOB(key.bytes, KEY_SIZE), SQL_BLOB(pooling->out, store->vector_size)),
            &err))
        note_failure(store, &err);
}

static bool evict(struct vector_store *store, struct error *err)
{
    size_t size;
    bool ok;

    while ((ok = database_size(store->db, &size, err)) && size > store->limit) {
        ok = database_run(store->db,
                          "DELETE FROM vectors WHERE id < (SELECT min(id) FROM vectors) + ?1",
                          SQL_VALUES(SQL_INTEGER(EVICTED_AT_ONCE)), err);
        if (!ok || sqlite3_changes(store->db) == 0)
            break;
    }
    return ok;
}

/* Takes the first few calls that lack their vector. */
static bool fill_some(struct vector_store *store, struct reach_set *set, struct pacer *pacer,
                      struct error *err)
{
    struct job *job = job_new(engine_encoder(pacer->service->engine), err);
    size_t most = min_size(reach_set_unencoded_count(set), JOB_CALLS), taken = 0, tokens = 0;
    struct pooling missing[JOB_CALLS];
    size_t missing_count = 0;
    bool ok = job != NULL;

    while (ok && taken < most && tokens < JOB_TOKENS) {
        struct pooling pooling = reach_set_unencoded(set, taken++);

        if (look_up(store, &pooling))
            continue;
        missing[missing_count++] = pooling;
        tokens += pooling.sequence.count;
        ok = job_add_pooling(job, &pooling, err);
    }
    ok = ok && (missing_count > 0 ? pacer_run_job(pacer, job, err) : pacer_yield(pacer, err));
    for (size_t i = 0; ok && i < missing_count; i++)
        keep(store, &missing[i]);
    if (ok)
        reach_set_mark_encoded(set, taken);
    job_free(job);
    return ok;
}

static bool fill_in_transaction(struct vector_store *store, struct reach_set *set,
                                struct pacer *pacer, struct error *err)
{
    struct error own;
    bool ok = true;

    if (store->usable && !(database_limit_log(store->db, store->limit, false, &own) &&
                           database_begin(store->db, &own)))
        note_failure(store, &own);
    for (size_t i = 0; ok && i < JOBS_PER_COMMIT && reach_set_unencoded_count(set) > 0; i++)
        ok = fill_some(store, set, pacer, err);
    if (store->db && !database_end(store->db, store->usable && evict(store, &own), &own) &&
        store->usable)
        note_failure(store, &own);
    return ok;
}

bool vector_store_fill(struct vector_store *store, struct reach_set *set, struct pacer *pacer,
                       struct error *err)
{
    const struct service *service = pacer->service;
    const char *fingerprint = model_fingerprint(service->model, err);
    char identity[2 * DIGEST_HEX_SIZE];
    bool ok = fingerprint != NULL;

    if (!ok)
        return false;
    snprintf(identity, sizeof identity, "%s %s", fingerprint,
             precision_names[service->device->settings.precision]);
    store->encoder = digest_of(identity, strlen(identity));
    store->vector_size = service->model->config.hidden * sizeof(float);
    store->usable = store->db != NULL;
    while (ok && reach_set_unencoded_count(set) > 0)
        ok = fill_in_transaction(store, set, pacer, err);
    return ok;
}
