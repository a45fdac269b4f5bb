/* The routes under /v1/classifiers, but for examples. A rollback answers as a GET of the name. */
#include "route.h"

#include "syzencoder/reach/labels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DIGITS = 13 }; /* a time since 1970, to the millisecond */

static json_t *text_json(const char *text)
{
    return json_lossy_string(text, strlen(text));
}

static json_t *known_json(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *metrics_json(const struct reach_metrics *m)
{
    if (m->programs == 0)
        return json_null();
    return json_pack("{sI sI sf sf so so s{sf sf}}", "programs", (json_int_t)m->programs,
                     "positives", (json_int_t)m->positives, "average_precision",
                     m->average_precision, "loss", m->loss, "precision", known_json(m->precision),
                     "recall", known_json(m->recall), "skip", "share", m->skip_share, "recall",
                     m->skip_recall);
}

static json_t *history_json(const struct online_status *status)
{
    json_t *list = json_array();

    for (size_t i = 0; i < status->history_count; i++) {
        const struct online_entry *e = &status->history[i];

        json_append(&list, json_pack("{ss sf ss so sI sI sf so so}", "event",
                                     online_event_names[e->event], "at", e->at, "version",
                                     e->version, "reason", text_json(e->reason), "examples",
                                     (json_int_t)e->examples, "positives", (json_int_t)e->positives,
                                     "seconds", e->seconds, "metrics", metrics_json(&e->metrics),
                                     "predecessor", metrics_json(&e->predecessor)));
    }
    return list;
}

static json_t *calls_json(const struct online_status *status)
{
    json_t *list = json_array();

    for (size_t i = 0; i < status->call_count; i++)
        json_append(&list, json_pack("{so sf}", "name", text_json(status->calls[i].name), "weight",
                                     status->calls[i].weight));
    return list;
}

/* Until a version serves, those that it will have. */
static json_t *labels_json(const struct online_status *status, const struct classifier *serving)
{
    size_t waypoints = status->summary.waypoints,
           count = serving ? serving->label_count : waypoints + 1;
    json_t *list = json_array();
    char room[DEPTH_NAME_SIZE];

    for (size_t i = 0; i < count; i++)
        json_append(
            &list, json_string(serving ? serving->labels[i].name : depth_name(room, i, waypoints)));
    return list;
}

static json_t *targets_json(const struct online_status *status, const struct classifier *serving)
{
    if (serving && !status->targets[0])
        return reach_targets_json(&serving->file->reach);

    json_t *list = json_array();
    for (size_t i = 0; i < status->summary.waypoints && status->targets[i]; i++)
        json_append(&list, text_json(status->targets[i]));
    return list;
}

static json_t *status_json(const struct online_status *status, const struct classifier *serving)
{
    const struct online_summary *s = &status->summary;
    double trained_at = *s->version ? s->trained_at : NAN;

    return json_pack("{ss so so ss? so so so sI sI sI sI ss so sb so so}", "name", s->name,
                     "labels", labels_json(status, serving), "targets",
                     targets_json(status, serving), "version", *s->version ? s->version : NULL,
                     "trained_at", known_json(trained_at), "age_seconds", known_json(online_age(s)),
                     "metrics", metrics_json(&s->metrics), "examples", (json_int_t)s->examples,
                     "positives", (json_int_t)s->positives, "promotions", (json_int_t)s->promotions,
                     "rejections", (json_int_t)s->rejections, "state", online_state_names[s->state],
                     "reason", text_json(s->reason), "skip_suspended", s->skip_suspended,
                     "top_calls", calls_json(status), "history", history_json(status));
}

static bool describe(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;
    struct online_status *status =
        exchange->online ? online_status(exchange->online, request->name, err) : NULL;

    if (exchange->online && !status && err->kind != ERROR_NOT_FOUND)
        return false;

    struct classifiers *set = request->service->classifiers;
    struct classifier *serving =
        status ? classifiers_peek(set, request->name) : classifiers_find(set, request->name, err);
    if (serving && !status && (status = memory_new(1, sizeof *status, err)))
        status->summary = online_summarize_file(serving);
    if (status)
        json_write_digits(&exchange->reply, status_json(status, serving), DIGITS);

    bool ok = status != NULL;
    classifier_drop(serving);
    free(status);
    return ok;
}

static bool roll_back(struct exchange *exchange, struct error *err)
{
    return exchange_learns(exchange, err) &&
           online_rollback(exchange->online, exchange->request.name, err) &&
           describe(exchange, err);
}

/* Replicas read the last two fields. */
static void append_description(const struct classifier *classifier, void *list)
{
    struct reach_metrics score = classifier_score(classifier);
    json_t *description = wire_describe_classifier(classifier);

    if (classifier->skip_suspended)
        description = json_merged(description, json_pack("{sb}", "skip_suspended", true));
    if (score.programs > 0)
        description =
            json_merged(description, json_pack("{so}", "newest_metrics", metrics_json(&score)));
    json_append(list, description);
}

static void append_name(const char *name, void *list)
{
    json_append(list, json_string(name));
}

static void append_if_waiting(const struct online_summary *summary, void *list)
{
    if (!*summary->version)
        append_name(summary->name, list);
}

static bool list_classifiers(struct exchange *exchange, struct error *err)
{
    json_t *list = json_array(), *waiting = json_array(), *deleted = json_array();

    classifiers_visit(exchange->request.service->classifiers, append_description, &list);
    classifiers_visit_deletions(exchange->request.service->classifiers, append_name, &deleted);
    if (exchange->online)
        online_visit(exchange->online, append_if_waiting, &waiting);
    json_write(&exchange->reply, json_pack("{so so so}", "classifiers", list, "waiting", waiting,
                                           "deleted", deleted));
    return buffer_check(&exchange->reply, err);
}

static bool put_classifier(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;
    struct classifier *classifier =
        exchange->online ? online_put(exchange->online, request->name, request->body, err)
                         : classifiers_put(request->service->classifiers, request->name,
                                           request->body.data, request->body.size, NULL, err);

    if (!classifier)
        return false;
    json_write(&exchange->reply, wire_describe_classifier(classifier));
    classifier_drop(classifier);
    return true;
}

static bool delete_classifier(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;

    if (exchange->online ? !online_delete(exchange->online, request->name, err)
                         : !classifiers_delete(request->service->classifiers, request->name, err))
        return false;
    json_write(&exchange->reply, json_pack("{s:s, s:b}", "name", request->name, "deleted", true));
    return true;
}

static bool read_file(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;
    struct classifier *serving =
        classifiers_find(request->service->classifiers, request->name, err);

    if (!serving)
        return false;
    memcpy(exchange->version, serving->version, sizeof exchange->version);

    const struct safetensors *file = serving->file->file;
    bool ok = http_request_has_version(exchange->http, serving->version) ||
              (http_request_reserve(exchange->http, safetensors_size(file), err) &&
               safetensors_read_whole(file, &exchange->reply, err));
    classifier_drop(serving);
    return ok;
}

const struct route classifier_file_route = {.prepare = read_file};
const struct route list_classifiers_route = {.prepare = list_classifiers};
const struct route put_classifier_route = {.prepare = put_classifier, .uses_store = true};
const struct route delete_classifier_route = {.prepare = delete_classifier, .uses_store = true};
const struct route classifier_status_route = {.prepare = describe, .uses_store = true};
const struct route rollback_route = {.prepare = roll_back, .uses_store = true};
