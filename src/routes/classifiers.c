/* GET /v1/classifiers, and PUT and DELETE /v1/classifiers/NAME */
#include "route.h"

static void append_description(const struct classifier *classifier, void *list)
{
    json_append(list, wire_describe_classifier(classifier));
}

static bool list_classifiers(struct exchange *exchange, struct error *err)
{
    json_t *list = json_array();

    classifiers_visit(exchange->request.service->classifiers, append_description, &list);
    json_write(&exchange->reply, json_pack("{s:o}", "classifiers", list));
    return buffer_check(&exchange->reply, err);
}

static bool put_classifier(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;
    struct classifier *classifier = classifiers_put(request->service->classifiers, request->name,
                                                    request->body.data, request->body.size, err);

    if (!classifier)
        return false;
    json_write(&exchange->reply, wire_describe_classifier(classifier));
    classifier_drop(classifier);
    return true;
}

static bool delete_classifier(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;

    if (!classifiers_delete(request->service->classifiers, request->name, err))
        return false;
    json_write(&exchange->reply, json_pack("{s:s, s:b}", "name", request->name, "deleted", true));
    return true;
}

const struct route list_classifiers_route = {.prepare = list_classifiers};
const struct route put_classifier_route = {.prepare = put_classifier};
const struct route delete_classifier_route = {.prepare = delete_classifier};
