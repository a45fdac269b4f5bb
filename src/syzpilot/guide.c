#include "guide.h"
#include "guidance.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_ATTEMPTS = 10, /* with pauses of 1, 2, 4 s and so on: eight and a half minutes in all */
    CONNECT_SECONDS = 3,
    REQUEST_SECONDS = 10,
    LOOK_SECONDS = 30, /* after a failure to make guidance */
    QUOTED_BYTES = 200,
};

struct guide {
    struct pacer pacer;
    struct online *online;
    const struct networks *allowed;
    sqlite3 *db;

    CURLM *multi; /* the thread sleeps in this too, so one call wakes it from anything */
    CURL *curl;
    struct curl_slist *headers;

    pthread_t thread;
    bool started;
    atomic_bool woken;
    _Atomic uint64_t attempts[GUIDE_RESULT_COUNT];
};

static size_t keep_start(char *bytes, size_t one, size_t size, void *data)
{
    struct buffer *reply = data;

    (void)one;
    buffer_append(reply, bytes, min_size(size, QUOTED_BYTES - reply->size));
    return size;
}

/* A proxy from the environment or a redirect would take the request to some other host. */
static bool open_client(struct guide *guide, struct error *err)
{
    CURL *curl = guide->curl = curl_easy_init();

    guide->multi = curl_multi_init();
    guide->headers = curl_slist_append(NULL, "Content-Type: application/json");
    return (curl && guide->multi && guide->headers && !curl_easy_setopt(curl, CURLOPT_PROXY, "") &&
            !curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 0L) &&
            !curl_easy_setopt(curl, CURLOPT_HTTPHEADER, guide->headers) &&
            !curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_start) &&
            !curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS) &&
            !curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)REQUEST_SECONDS) &&
            !curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, 1L) &&
            !curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L)) ||
           error_no_memory(err);
}

static CURLcode perform(struct guide *guide)
{
    bool ok = curl_multi_add_handle(guide->multi, guide->curl) == CURLM_OK;
    int running = 1;

    while (ok && running && !guide->pacer.stopping)
        ok = curl_multi_perform(guide->multi, &running) == CURLM_OK &&
             (!running || curl_multi_poll(guide->multi, NULL, 0, 1000, NULL) == CURLM_OK);

    const CURLMsg *ending = curl_multi_info_read(guide->multi, &running);
    CURLcode code = ending ? ending->data.result : CURLE_ABORTED_BY_CALLBACK;
    curl_multi_remove_handle(guide->multi, guide->curl);
    return code;
}

/* `err` says what went wrong, unless it was delivered. */
static enum guide_result post(struct guide *guide, const char *endpoint, const char *body,
                              struct error *err)
{
    char url[ENDPOINT_SIZE + sizeof "http:///guidance"];
    struct buffer reply = {0};
    long status = 0;

    snprintf(url, sizeof url, "http://%s/guidance", endpoint);
    curl_easy_setopt(guide->curl, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(guide->curl, CURLOPT_WRITEDATA, &reply);

    CURLcode code = curl_easy_setopt(guide->curl, CURLOPT_URL, url);
    if (code == CURLE_OK)
        code = perform(guide);
    curl_easy_getinfo(guide->curl, CURLINFO_RESPONSE_CODE, &status);
    if (code != CURLE_OK)
        error_set(err, ERROR_UNAVAILABLE, "%s", curl_easy_strerror(code));
    else
        error_set(err, ERROR_INVALID, "HTTP %ld %s", status, reply.data ? reply.data : "");
    buffer_release(&reply);

    if (code != CURLE_OK || status >= 500 || status == 408 || status == 429)
        return GUIDE_FAILED;
    return status == 200 || status == 202 ? GUIDE_DELIVERED : GUIDE_REFUSED;
}

static bool attempt(struct guide *guide, const struct task_record *task,
                    struct guidance_record *guidance, struct error *err)
{
    char endpoint[ENDPOINT_SIZE];

    ip_endpoint_format(endpoint, &task->host, task->callback_port);

    enum guide_result result = post(guide, endpoint, guidance->body.data, err);
    if (result == GUIDE_FAILED && guide->pacer.stopping)
        return true;

    bool again = result == GUIDE_FAILED && ++guidance->attempts < MOST_ATTEMPTS;
    if (result == GUIDE_DELIVERED)
        log_debug("task %s has guidance %" PRId64, task->id, guidance->version);
    else
        log_write(again && guidance->attempts > 1 ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARNING,
                  "task %s: guidance %" PRId64 " to %s %s: %s", task->id, guidance->version,
                  endpoint, again ? "will be sent again" : "is dropped", err->message);
    if (again)
        guidance->due = clock_unix_seconds() + exp2(guidance->attempts - 1);
    else
        buffer_release(&guidance->body);

    bool ok = tasks_write_guidance(guide->db, guidance, task->run, err);
    guide->attempts[result]++;
    return ok;
}

/* With nothing to say, as before the first positive, the classifier is asked again later. */
static bool replace(struct guide *guide, const struct task_record *task,
                    struct guidance_record *guidance, struct classifier *classifier,
                    struct error *err)
{
    bool had_any = *guidance->classifier;

    buffer_release(&guidance->body);
    *guidance = (struct guidance_record){.version = guidance->version};
    if (!guidance_write(&guidance->body, guidance->version + 1, task, classifier, guide->online,
                        &guide->pacer, err))
        return false;
    if (guidance->body.size > 0) {
        guidance->version++;
        memcpy(guidance->classifier, classifier->version, sizeof guidance->classifier);
    }
    return (!had_any && guidance->body.size == 0) ||
           tasks_write_guidance(guide->db, guidance, task->run, err);
}

/* Replaces guidance that is not from the classifier that serves now, whether or not it was sent. */
static bool refresh(struct guide *guide, const struct task_record *task,
                    struct guidance_record *guidance, struct error *err)
{
    struct classifier *classifier =
        classifiers_find(guide->pacer.service->classifiers, task->model, err);
    bool ok = true;

    if (classifier && classifier->file->kind == CLASSIFIER_REACH &&
        strcmp(classifier->version, guidance->classifier) != 0)
        ok = replace(guide, task, guidance, classifier, err);
    classifier_drop(classifier);
    return ok;
}

/* A pause longer than any of ours means that the clock was set back. */
static double seconds_until_due(const struct guidance_record *guidance)
{
    double seconds = guidance->due - clock_unix_seconds();

    if (guidance->body.size == 0)
        return INFINITY;
    return seconds > exp2(MOST_ATTEMPTS) ? 0 : seconds;
}

/* Returns when to come back to the task, by clock_seconds(). */
static double guide_task(struct guide *guide, const struct task_record *task)
{
    struct guidance_record guidance = {0};
    struct error err;

    if (task->callback_port == 0 || !(task->wants_weights || task->wants_templates) ||
        !networks_contain(guide->allowed, &task->host))
        return INFINITY;

    bool ok = tasks_read_guidance(guide->db, &guidance, task->run, &err) &&
              refresh(guide, task, &guidance, &err) &&
              (seconds_until_due(&guidance) > 0 || attempt(guide, task, &guidance, &err));
    double pause = ok ? seconds_until_due(&guidance) : INFINITY;

    if (!ok && !guide->pacer.stopping)
        log_error("task %s: no guidance: %s", task->id, err.message);
    buffer_release(&guidance.body);
    return clock_seconds() + pause;
}

static double guide_all(struct guide *guide)
{
    struct task_record task = {0};
    double next = clock_seconds() + LOOK_SECONDS;
    struct error err;

    do {
        if (!tasks_find_next(guide->db, &task, task.run, &err)) {
            log_error("no guidance: %s", err.message);
            break;
        }
        if (task.run != 0)
            next = fmin(next, guide_task(guide, &task));
    } while (task.run != 0 && !guide->pacer.stopping);
    return next;
}

static void *run(void *data)
{
    struct guide *guide = data;

    while (!guide->pacer.stopping) {
        guide->woken = false;

        double next = guide_all(guide);
        /* A request that was under way may have used up the wake-up call. */
        if (!guide->woken && !guide->pacer.stopping)
            curl_multi_poll(guide->multi, NULL, 0, (int)clock_milliseconds(next - clock_seconds()),
                            NULL);
    }
    return NULL;
}

struct guide *guide_start(const char *folder, struct service *service, struct online *online,
                          const struct networks *allowed, struct error *err)
{
    struct guide *guide = memory_new(1, sizeof *guide, err);

    if (!guide)
        return NULL;
    pacer_init(&guide->pacer, service);
    guide->online = online;
    guide->allowed = allowed;
    guide->db = tasks_open(folder, err);
    guide->started = guide->db && open_client(guide, err) &&
                     (pthread_create(&guide->thread, NULL, run, guide) == 0 ||
                      error_set(err, ERROR_MEMORY, "cannot start the thread for guidance"));
    if (guide->started)
        return guide;
    guide_stop(guide);
    return NULL;
}

void guide_stop(struct guide *guide)
{
    if (!guide)
        return;
    if (guide->started) {
        pacer_stop(&guide->pacer);
        guide_wake(guide);
        pthread_join(guide->thread, NULL);
    }
    curl_easy_cleanup(guide->curl);
    curl_multi_cleanup(guide->multi);
    curl_slist_free_all(guide->headers);
    database_close(guide->db);
    pacer_release(&guide->pacer);
    free(guide);
}

void guide_wake(struct guide *guide)
{
    guide->woken = true;
    curl_multi_wakeup(guide->multi);
}

uint64_t guide_attempts(const struct guide *guide, enum guide_result result)
{
    return guide->attempts[result];
}
