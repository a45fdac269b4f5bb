/*
 * Any request to the tiny model gets either JSON or an error that blames the client. The
 * input is a byte that picks the route and the content type, the query string on the rest of
 * that line, and the body.
 */
#include "../../src/routes/tei.h"

#include <assert.h>
#include <errno.h>
#include <ftw.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_PARAMETERS = 8 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

extern const struct route embed_route, tokenize_route, detokenize_route, classify_route,
    attribute_route, predictions_route, openai_embeddings_route, examples_route, tei_root_route,
    tei_embed_all_route, tei_tokenize_route, tei_decode_route, coverage_route, choose_route,
    executions_route;

static const struct route *const routes[] = {
    &embed_route,       &tokenize_route,     &detokenize_route,        &classify_route,
    &attribute_route,   &predictions_route,  &openai_embeddings_route, &examples_route,
    &tei_root_route,    &tei_embed_route,    &tei_embed_all_route,     &tei_similarity_route,
    &tei_predict_route, &tei_tokenize_route, &tei_decode_route,        &coverage_route,
    &choose_route,      &executions_route,
};

static const enum http_body_type types[] = {HTTP_TYPE_OTHER, HTTP_TYPE_URLENCODED, HTTP_TYPE_JSON,
                                            HTTP_TYPE_MULTIPART};

/* Low limits keep each run short, and put the refusals within the fuzzer's reach. */
static const struct service_settings settings = {
    .model = (char *)SOURCE_DIR "/tests/data/tiny",
    .classifier_dir = (char *)SOURCE_DIR "/tests/data/classifiers",
    .device = {.cpu.threads = 1, .batch_tokens = 64},
    .engine = {.cache_mb = 1, .queue_tokens = 256, .queue_attributions = 1},
    .limits = {.programs = 4,
               .json_depth = 4,
               .json_values = 64,
               .reply_bytes = 32 * KIB,
               .windows = 3,
               .steps = 4,
               .attribution_work = 64},
};

static struct service *started_service(void)
{
    static struct service *service;
    struct error err;

    if (!service) {
        service = service_open(&settings, NULL, &err);

        bool started = service && service_start(service, &settings, &err);
        assert(started);
    }
    return service;
}

static char state_folder[] = "/tmp/syzencoder-fuzz-XXXXXX";

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_state(void)
{
    nftw(state_folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
}

/* Its rounds are not started, so it only stores, and never writes to the classifier folder. */
static struct online *opened_store(void)
{
    static const struct online_settings limits = {state_folder, .disk_mb = 2,
                                                  .round_examples = 100};
    static struct online *online;
    struct error err;

    if (!online) {
        online = mkdtemp(state_folder) ? online_open(started_service(), &limits, &err) : NULL;
        assert(online);
        atexit(remove_state);
    }
    return online;
}

/* In the store's folder. */
static struct campaigns *opened_campaigns(void)
{
    static struct campaigns *campaigns;
    struct error err;

    if (!campaigns)
        campaigns = campaigns_open(state_folder, &err);
    assert(campaigns);
    return campaigns;
}

static size_t split_query(struct http_parameter *parameters, char *query)
{
    size_t count = 0;

    while (query && *query && count < MOST_PARAMETERS) {
        char *value = strsep(&query, "&");
        const char *name = strsep(&value, "=");

        parameters[count++] = (struct http_parameter){name, value ? value : ""};
    }
    return count;
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

static void run_query(struct query *query)
{
    struct error err;
    sem_t ended;

    sem_init(&ended, 0, 0);

    bool admitted = service_submit(query, post, &ended, &err);
    assert(admitted);
    TEMP_FAILURE_RETRY(sem_wait(&ended));
    sem_destroy(&ended);
}

static void answer(struct exchange *exchange)
{
    struct error err;
    bool ok = exchange_prepare(exchange, &err);

    if (ok && exchange->query)
        run_query(exchange->query);
    if (ok && exchange_respond(exchange, &err)) {
        json_t *reply = json_loadb(exchange->reply.data, exchange->reply.size,
                                   JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);

        assert(reply);
        json_decref(reply);
    } else {
        assert(err.kind == ERROR_INVALID || err.kind == ERROR_TOO_LARGE ||
               err.kind == ERROR_NOT_FOUND);
    }
    query_free(exchange->query);
    buffer_release(&exchange->reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *feed = size > 0 ? memchr(data + 1, '\n', size - 1) : NULL;

    if (!feed)
        return 0;

    struct error err;
    struct http_parameter parameters[MOST_PARAMETERS];
    size_t line_size = (size_t)(feed + 1 - data);
    char *query = memory_copy(data + 1, line_size - 2, &err);
    char *body = memory_copy(feed + 1, size - line_size, &err);

    struct online *online = opened_store();

    answer(&(struct exchange){
        .route = routes[(data[0] & 0x1f) % COUNT_OF(routes)],
        .online = online,
        .campaigns = opened_campaigns(),
        .request = {.service = started_service(),
                    .body = {body, size - line_size},
                    .body_type = types[data[0] >> 6],
                    .parameters = parameters,
                    .parameter_count = split_query(parameters, query),
                    .name = "stage3"},
    });
    free(query);
    free(body);
    return 0;
}
