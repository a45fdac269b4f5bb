/* POST /v1/embeddings and GET /v1/models, as OpenAI's clients expect them. */
#include "endpoint.h"
#include "operation.h"
#include "status.h"

#include <stdlib.h>
#include <string.h>

static bool add_input(void *data, const json_t *element, struct error *err)
{
    struct query *query = data;

    if (!json_is_array(element))
        return add_program(query, element, err);
    if (json_array_size(element) == 0)
        return error_set(err, ERROR_INVALID, "there is no token to embed");

    uint32_t *ids = request_ids(element, query->service->model->config.vocabulary, err);
    bool ok = ids && query_add_ids(query, ids, json_array_size(element), err);
    free(ids);
    return ok;
}

static bool prepare(struct call *call, struct error *err)
{
    struct request *request = &call->request;
    size_t width = call->service->model->config.hidden;
    bool is_single = json_is_number(json_array_get(request->inputs, 0));

    if (request->dimensions > 0 && request->dimensions != width) {
        error_set(err, ERROR_INVALID, "this model's vectors have %zu dimensions, and no other",
                  width);
        return error_blame(err, "dimensions");
    }
    request->options.normalize = true;
    call->query = query_new(call->service, &embed_operation, &request->options, err);
    return call->query && request_for_each(request, "input", is_single, &call->service->limits,
                                           add_input, call->query, err);
}

static bool respond(struct call *call, struct error *err)
{
    const struct query *query = call->query;
    struct buffer *out = &call->reply;

    buffer_puts(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < query->count; i++) {
        json_write_separator(out, i);
        buffer_printf(out, "{\"object\":\"embedding\",\"index\":%zu,", i);
        query_write_result(query, i, out);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "],\"model\":");
    write_model_name(out, call->service);
    buffer_printf(out, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu}}", query->tokens,
                  query->tokens);
    return buffer_check(out, err);
}

const struct endpoint openai_embeddings_endpoint = {
    .fields = TAKES(INPUT) | TAKES(MODEL) | TAKES(ENCODING_FORMAT) | TAKES(DIMENSIONS) |
              TAKES(USER) | TAKES(RAW) | TAKES(OVERFLOW) | TAKES(MAX_TOKENS),
    .prepare = prepare,
    .respond = respond,
};

json_t *describe_models(struct service *service)
{
    const char *name = service->model->name;

    return json_pack("{s:s, s:[{s:o, s:s, s:i, s:s}]}", "object", "list", "data", "id",
                     json_lossy_string(name, strlen(name)), "object", "model", "created", 0,
                     "owned_by", "syzencoder");
}
