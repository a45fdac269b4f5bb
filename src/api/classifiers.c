/* GET /v1/classifiers, and PUT and DELETE /v1/classifiers/NAME */
#include "endpoint.h"
#include "status.h"

static json_t *describe(const struct classifier *classifier)
{
    const struct classifier_file *file = classifier->file;
    json_t *labels = json_array();

    for (size_t i = 0; i < file->head.label_count; i++)
        json_append(&labels, json_string(file->head.labels[i].name));
    return json_pack("{s:s, s:o, s:I, s:I}", "name", classifier->name, "labels", labels,
                     "own_layers", (json_int_t)file->own_layers, "max_tokens",
                     (json_int_t)file->max_tokens);
}

static void append_description(const struct classifier *classifier, void *list)
{
    json_append(list, describe(classifier));
}

json_t *describe_classifiers(struct service *service)
{
    json_t *list = json_array();

    classifiers_visit(service->classifiers, append_description, &list);
    return json_pack("{s:o}", "classifiers", list);
}

static bool put_classifier(struct call *call, struct error *err)
{
    const struct message *message = &call->message;
    struct classifier *classifier = classifiers_put(call->service->classifiers, message->name,
                                                    message->body.data, message->body.size, err);

    if (!classifier)
        return false;
    json_write(&call->reply, describe(classifier));
    classifier_drop(classifier);
    return true;
}

static bool delete_classifier(struct call *call, struct error *err)
{
    if (!classifiers_delete(call->service->classifiers, call->message.name, err))
        return false;
    json_write(&call->reply, json_pack("{s:s, s:b}", "name", call->message.name, "deleted", true));
    return true;
}

const struct endpoint put_classifier_endpoint = {.prepare = put_classifier};
const struct endpoint delete_classifier_endpoint = {.prepare = delete_classifier};
