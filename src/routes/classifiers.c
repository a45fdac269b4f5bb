/* GET /v1/classifiers, PUT and DELETE /v1/classifiers/NAME, and GET /v1/classifiers/NAME/file */
#include "route.h"

#include <string.h>

static void append_description(const struct classifier *classifier, void *list)
{
    json_t *description = wire_describe_classifier(classifier);

    if (description && classifier->skip_suspended &&
        json_object_set_new(description, "skip_suspended", json_true()) != 0) {
        json_decref(description);
        description = NULL;
    }
    json_append(list, description);
}

static void append_deletion(const struct classifier_deletion *deletion, void *list)
{
    json_append(list, json_pack("{ss ss}", "name", deletion->name, "version", deletion->version));
}

static void append_if_waiting(const struct online_summary *summary, void *list)
{
    if (!*summary->version)
        json_append(list, json_string(summary->name));
}

static bool list_classifiers(struct exchange *exchange, struct error *err)
{
    json_t *list = json_array(), *waiting = json_array(), *deleted = json_array();

    classifiers_visit(exchange->request.service->classifiers, append_description, &list);
    classifiers_visit_deletions(exchange->request.service->classifiers, append_deletion, &deleted);
    if (exchange->online)
        online_visit(exchange->online, append_if_waiting, &waiting);
    json_write(&exchange->reply, json_pack("{so so so}", "classifiers", list, "waiting", waiting,
                                           "deleted", deleted));
    return buffer_check(&exchange->reply, err);
}

static bool put_classifier(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;
    struct text file = request->body;
    struct classifier *classifier =
        exchange->online ? online_put(exchange->online, request->name, file.data, file.size, err)
                         : classifiers_put(request->service->classifiers, request->name, file.data,
                                           file.size, err);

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
