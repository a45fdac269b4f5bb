/* Sends the stored guidance to all managers at once, so that none waits for another. */
#include "internal.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"
#include "syzencoder/remote/client.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    MOST_ATTEMPTS = 10, /* with pauses of 1, 2, 4 s and so on: eight and a half minutes in all */
    REQUEST_SECONDS = 10,
    LOOK_SECONDS = 30, /* after a failure of our own */
};

struct courier {
    struct syzpilot *pilot;
    struct list posts; /* under way, at most one for each task */
    double next_look;  /* by clock_seconds() */
};

struct post {
    struct list link;
    struct transfer transfer;
    struct task_record task;
    struct guidance_record guidance;
    char url[ENDPOINT_SIZE + sizeof "http:///guidance"];
};

static void post_free(struct post *post)
{
    list_remove(&post->link);
    transfer_release(&post->transfer);
    buffer_release(&post->guidance.body);
    free(post);
}

static bool start_if_due(const struct task_record *task, void *data, struct error *err)
{
    struct courier *courier = data;
    char endpoint[ENDPOINT_SIZE];

    list_for_each (node, &courier->posts)
        if (CONTAINER_OF(node, struct post, link)->task.run == task->run)
            return true;

    struct post *post = memory_new(1, sizeof *post, err);
    if (!post)
        return false;
    list_append(&courier->posts, &post->link);
    post->task = *task;
    ip_endpoint_format(endpoint, &task->host, task->callback_port);
    snprintf(post->url, sizeof post->url, "http://%s/guidance", endpoint);
    post->transfer = (struct transfer){.url = post->url,
                                       .json = &post->guidance.body,
                                       .timeout = REQUEST_SECONDS,
                                       .closes = true,
                                       .limit = 64 * KIB};

    bool ok = tasks_read_guidance(&courier->pilot->db, &post->guidance, task->run, err);
    if (ok && post->guidance.body.size > 0) {
        double pause = post->guidance.due - clock_unix_seconds();

        /* A pause longer than any of ours means that the clock was set back. */
        if (pause > 0 && pause < exp2(MOST_ATTEMPTS))
            courier->next_look = fmin(courier->next_look, clock_seconds() + pause);
        else if ((ok = client_start(courier->pilot->guide.client, &post->transfer, err)))
            return true;
    }
    post_free(post);
    return ok;
}

/* A manager drops what names a call that it cannot generate, and still answers 200. */
static void log_rejections(const struct post *post)
{
    const struct buffer *body = &post->transfer.body;
    struct error ignored;
    json_t *reply =
        body->data ? json_parse(body->data, body->size, &(struct json_limits){8, 1000}, 0, &ignored)
                   : NULL;
    json_int_t weights = json_integer_value(json_object_get(reply, "rejected_weights"));
    json_int_t templates = json_integer_value(json_object_get(reply, "rejected_templates"));

    if (weights > 0 || templates > 0)
        log_warning("task %s: of guidance %" PRId64 ", the manager rejected %lld weights and %lld "
                    "templates; their calls may be disabled there",
                    post->task.id, post->guidance.version, weights, templates);
    json_decref(reply);
}

/* `err` says what went wrong, unless it was delivered. */
static enum post_result result_of(const struct transfer *transfer, struct error *err)
{
    long status = transfer->status;

    *err = transfer->failure;
    if (status == 0 || err->kind == ERROR_UNAVAILABLE)
        return POST_FAILED;
    error_set(err, ERROR_INVALID, "HTTP %ld %.200s", status,
              transfer->body.data ? transfer->body.data : "");
    if (status >= 500 || status == 408 || status == 429)
        return POST_FAILED;
    return status == 200 || status == 202 ? POST_DELIVERED : POST_REFUSED;
}

static void finish(struct courier *courier, struct post *post)
{
    struct guidance_record *guidance = &post->guidance;
    struct error err;
    enum post_result result = result_of(&post->transfer, &err);
    bool again = result == POST_FAILED && ++guidance->attempts < MOST_ATTEMPTS;

    if (result == POST_DELIVERED)
        log_rejections(post);
    else
        log_write(again && guidance->attempts > 1 ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARNING,
                  "task %s: guidance %" PRId64 " to %s %s: %s", post->task.id, guidance->version,
                  post->url, again ? "will be sent again" : "is dropped", err.message);
    guidance->due = clock_unix_seconds() + exp2(guidance->attempts - 1);
    if (tasks_note_attempt(&courier->pilot->db, guidance, post->task.run, again, &err))
        courier->next_look = 0;
    else
        log_error("task %s: cannot record an attempt: %s", post->task.id, err.message);
    courier->pilot->counts.posts[result]++;
    post_free(post);
}

void *courier_run(void *pilot)
{
    struct courier courier = {.pilot = pilot};
    struct guide *guide = &courier.pilot->guide;

    list_init(&courier.posts);
    while (!guide->pacer.stopping) {
        if (atomic_exchange(&guide->has_news, false) || clock_seconds() >= courier.next_look) {
            courier.next_look = clock_seconds() + LOOK_SECONDS;
            tasks_visit_guided(&courier.pilot->db, &courier.pilot->addresses.allowed, start_if_due,
                               &courier);
        }

        struct transfer *ended =
            client_wait(guide->client, fmax(0, courier.next_look - clock_seconds()));
        if (ended)
            finish(&courier, CONTAINER_OF(ended, struct post, transfer));
    }
    list_for_each (node, &courier.posts)
        post_free(CONTAINER_OF(node, struct post, link));
    return NULL;
}
