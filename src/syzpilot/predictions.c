/*
 * TorchServe's Predictions. The fuzzer runs a program whose prediction fails, but waits 30 s for
 * one that is not answered. So nothing here waits for a classifier, or for room in a queue.
 */
#include "internal.h"
#include "messages.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/wire/result.h"

#include <stdlib.h>
#include <string.h>

/* The fuzzer neither skips nor smashes on a tie, and takes these keys for any number of targets. */
#define NO_OPINION "{\"Unreachable\":0.5,\"Reachable\":0.5}"

struct prediction {
    struct relay_request relayed;
    struct syzpilot *pilot;
    struct grpc_call *call;
    size_t waypoints;
    struct buffer json;
};

static struct prediction *prediction_of(struct relay_request *relayed)
{
    return CONTAINER_OF(relayed, struct prediction, relayed);
}

/* This port asks for no key, so it must not offer the daemon's other classifiers. */
static bool find_task(struct prediction *prediction, const char *model, struct error *err)
{
    struct syzpilot *pilot = prediction->pilot;
    bool found = false;

    pthread_mutex_lock(&pilot->lock);
    list_for_each (node, &pilot->tasks) {
        struct task *task = CONTAINER_OF(node, struct task, link);

        if (strcmp(task->record.model, model) == 0) {
            task->heard = clock_seconds();
            prediction->waypoints = task->record.waypoints;
            found = true;
        }
    }
    pthread_mutex_unlock(&pilot->lock);
    return found || error_set(err, ERROR_NOT_FOUND, "no task has the model '%.120s'", model);
}

/* With no classifier, there is no query. */
static bool make_query(struct prediction *prediction, const struct prediction_request *request,
                       struct error *err)
{
    struct service *service = prediction->pilot->service;
    struct query_options options = {
        .classifier = classifiers_find(service->classifiers, request->model, err)};

    if (!options.classifier)
        return true;

    struct query *query = prediction->relayed.query =
        query_new(service, QUERY_CLASSIFY, &options, err);
    classifier_drop(options.classifier);
    return query && query_add(query, request->program, err) && query_plan(query, err);
}

static bool prepare(struct relay_request *relayed, struct error *err)
{
    struct prediction *prediction = prediction_of(relayed);
    struct prediction_request request = {0};
    bool ok = prediction_read(&request, grpc_call_message(prediction->call), err) &&
              find_task(prediction, request.model, err) && make_query(prediction, &request, err);

    prediction_release(&request);
    return ok;
}

/* The fuzzer skips only if Unreachable is the likeliest, and it knows nothing of our doubts. */
static bool would_be_wrongly_skipped(const struct query *query)
{
    const struct classifier *classifier = query->options.classifier;
    const struct reach_model *reach = query_reach(query);
    size_t label = query->results->label;
    bool looks_unreachable =
        reach ? label == 0 : strcmp(classifier->labels[label].name, "Unreachable") == 0;

    return looks_unreachable && (query->results->doubtful || (reach && reach->threshold == 0));
}

/* A learnt classifier's own labels are keys that the fuzzer accepts, unless they are groups. */
static bool respond(struct relay_request *relayed, struct error *err)
{
    struct prediction *prediction = prediction_of(relayed);
    struct query *query = relayed->query;
    struct buffer *json = &prediction->json;

    if (query && !query_finish(query, err))
        return false;
    /* The fuzzer prints two lines for each failure, and a first classifier can take hours. */
    if (!query || would_be_wrongly_skipped(query))
        buffer_puts(json, NO_OPINION);
    else if (waypoints_are_grouped(prediction->waypoints) && query_reach(query) &&
             query->options.classifier->label_count == 3)
        buffer_printf(json, "{\"Unreachable\":%.9g,\"Reach_Shallow\":%.9g,\"Reach_Deep\":%.9g}",
                      query->results->probabilities[0], query->results->probabilities[1],
                      query->results->probabilities[2]);
    else
        wire_write_probabilities(json, query, query->results);
    return true;
}

static void finish(struct relay_request *relayed, const struct error *failure)
{
    struct prediction *prediction = prediction_of(relayed);
    struct buffer reply = {0};

    if (failure) {
        grpc_fail(prediction->call, failure);
    } else {
        prediction_write_reply(&reply, &prediction->json);
        grpc_reply(prediction->call, &reply);
    }
    buffer_release(&prediction->json);
    free(prediction);
}

void predictions_serve(struct grpc_call *call, void *port)
{
    static const struct relay_steps steps = {prepare, respond, finish};
    struct error err;
    struct prediction *prediction = memory_new(1, sizeof *prediction, &err);

    if (!prediction) {
        grpc_fail(call, &err);
        return;
    }
    prediction->pilot = ((struct port *)port)->pilot;
    prediction->call = call;
    grpc_on_abandon(call, relay_abandon, &prediction->relayed);
    relay_start(prediction->pilot->relay, &prediction->relayed, &steps);
}
