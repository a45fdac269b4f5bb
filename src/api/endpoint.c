#include "endpoint.h"

#include <string.h>

bool call_begin(struct call *call, struct job **job, struct error *err)
{
    const struct endpoint *endpoint = call->endpoint;
    bool ok = !endpoint->fields || request_read(&call->request, &call->message, endpoint->fields,
                                                &call->service->limits, err);

    *job = NULL;
    ok = ok && endpoint->prepare(call, err) && (!call->query || query_plan(call->query, job, err));
    request_release(&call->request);
    return ok;
}

bool call_end(struct call *call, struct error *err)
{
    if (call->query && !(query_finish(call->query, err) && call->endpoint->respond(call, err)))
        return false;
    buffer_puts(&call->reply, "\n");
    return buffer_check(&call->reply, err);
}

void call_release(struct call *call)
{
    query_free(call->query);
    call->query = NULL;
}

bool add_program(void *data, const json_t *element, struct error *err)
{
    if (!json_is_string(element))
        return error_set(err, ERROR_INVALID, "a program must be a string");
    return query_add(data, text_of(element), err);
}

static bool make_query(struct call *call, struct error *err)
{
    struct query_options options = call->request.options;
    struct text name = call->request.classifier;

    if (name.data) {
        /* A name with a NUL in it is as invalid as an empty one. */
        const char *whole = strlen(name.data) == name.size ? name.data : "";

        options.classifier = classifiers_find(call->service->classifiers, whole, err);
        if (!options.classifier)
            return error_blame(err, "classifier");
    }
    call->query = query_new(call->service, call->endpoint->operation, &options, err);
    classifier_drop(options.classifier);
    return call->query != NULL;
}

bool prepare_programs(struct call *call, struct error *err)
{
    const struct request *request = &call->request;

    if (!make_query(call, err))
        return false;
    if (request->plain_body.data)
        return query_add(call->query, request->plain_body, err) || error_blame(err, "programs");
    return request_for_each(request, "programs", false, &call->service->limits, add_program,
                            call->query, err);
}

void write_model_name(struct buffer *out, const struct service *service)
{
    json_write_string(out, service->model->name, strlen(service->model->name));
}

void open_results(struct call *call)
{
    buffer_puts(&call->reply, "{\"model\":");
    write_model_name(&call->reply, call->service);
    buffer_puts(&call->reply, ",\"results\":[");
}

void close_results(struct call *call, size_t tokens)
{
    buffer_printf(&call->reply, "],\"usage\":{\"tokens\":%zu}", tokens);
}

void write_results(struct call *call)
{
    open_results(call);
    for (size_t i = 0; i < query_count(call->query); i++) {
        json_write_separator(&call->reply, i);
        buffer_puts(&call->reply, "{");
        query_write_result(call->query, i, &call->reply);
        buffer_puts(&call->reply, "}");
    }
    close_results(call, query_tokens(call->query));
}

bool respond_with_results(struct call *call, struct error *err)
{
    write_results(call);
    buffer_puts(&call->reply, "}");
    return buffer_check(&call->reply, err);
}
