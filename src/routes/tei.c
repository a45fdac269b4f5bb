#include "tei.h"

#include <string.h>

enum { STATUS_UNPROCESSABLE = 422, STATUS_FAILED_DEPENDENCY = 424 };

static const char empty_message[] = "the inputs, or one of them, are empty";

unsigned tei_write_error(struct buffer *body, const struct error *err, unsigned status)
{
    const char *type = "Validation";

    switch (err->kind) {
    case ERROR_INVALID:
        /* With no field at fault the body is malformed, which TEI too answers with a 400. */
        if (strcmp(err->message, empty_message) == 0)
            type = "Empty";
        else if (err->param[0])
            status = STATUS_UNPROCESSABLE;
        break;
    case ERROR_BUSY:
    case ERROR_DEADLINE:
        type = "Overloaded";
        break;
    case ERROR_UNAVAILABLE:
        type = "Unhealthy";
        break;
    case ERROR_MEMORY:
    case ERROR_SYSTEM:
        type = "Backend";
        status = STATUS_FAILED_DEPENDENCY;
        break;
    default:
        break;
    }
    json_write(body,
               json_pack("{so ss}", "error", json_lossy_string(err->message, strlen(err->message)),
                         "error_type", type));
    return status;
}

static bool is_empty(const json_t *value)
{
    return json_is_string(value) ? json_string_length(value) == 0
                                 : json_is_array(value) && json_array_size(value) == 0;
}

static bool has_empty(const json_t *inputs)
{
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        if (is_empty(json_array_get(inputs, i)))
            return true;
    }
    return is_empty(inputs);
}

bool tei_check(const struct wire_request *request, struct error *err)
{
    if (has_empty(request->inputs))
        return error_set(err, ERROR_INVALID, "%s", empty_message);
    if (request->given & TAKES(PROMPT_NAME)) {
        error_set(err, ERROR_INVALID, "there are no prompts here, so leave out prompt_name");
        return error_blame(err, "prompt_name");
    }
    if (request->options.encoding != ENCODING_FLOAT) {
        error_set(err, ERROR_INVALID, "this route gives only floats; /v1/embeddings has base64");
        return error_blame(err, "encoding_format");
    }
    return true;
}

bool tei_start_query(struct exchange *exchange, enum query_kind kind, struct error *err)
{
    struct wire_request *request = &exchange->request;

    if (request->truncation_direction >= DIRECTION_LEFT) /* it wants a cut, so no windows */
        request->given |= TAKES(TRUNCATE);
    if (tei_check(request, err))
        exchange->query = kind == QUERY_EMBED ? wire_new_whole_query(request, err)
                                              : wire_new_query(request, kind, err);
    return exchange->query != NULL;
}

static bool check_last_cut(const struct exchange *exchange, struct error *err)
{
    const struct query *query = exchange->query;
    const char *wish = NULL;

    if (exchange->request.truncate == TRISTATE_FALSE)
        wish = "truncate is false";
    else if (exchange->request.truncation_direction >= DIRECTION_LEFT)
        wish = "only its end can be cut, with the truncation_direction Right";
    return !wish || !query_truncated(query, query->count - 1) ||
           error_set(err, ERROR_INVALID, "the program does not fit in %zu tokens, and %s",
                     query->readings->input_options.max_tokens, wish);
}

bool tei_add_input(void *data, const json_t *element, struct error *err)
{
    const struct exchange *exchange = data;
    struct query *query = exchange->query;

    if (!json_is_string(element) && !(exchange->route->fields & TAKES(NATIVE_IDS)))
        return error_set(err, ERROR_INVALID, "a program must be a string");
    return wire_add_whole(query, &exchange->request, element, err) &&
           check_last_cut(exchange, err) && wire_refuse_misread(query, err);
}

bool tei_expect_more(struct exchange *exchange, size_t bytes, struct error *err)
{
    const struct query *query = exchange->query;

    exchange->shape.extra_bytes = bytes;
    return bytes <= query->service->limits.reply_bytes - query->reply_bytes ||
           service_refuse_large_reply(query->service, err);
}
