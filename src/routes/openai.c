/* POST /v1/embeddings and GET /v1/models[/NAME], as OpenAI's clients expect them. */
#include "route.h"

#include <string.h>

static bool add_input(void *data, const json_t *element, struct error *err)
{
    const struct exchange *exchange = data;

    return wire_add_whole(exchange->query, &exchange->request, element, err);
}

static bool embeddings_prepare(struct exchange *exchange, struct error *err)
{
    struct wire_request *request = &exchange->request;
    bool is_single = json_is_number(json_array_get(request->inputs, 0));

    request->options.normalize = true;
    exchange->query = wire_new_whole_query(request, err);
    return exchange->query &&
           wire_for_each(request, "input", is_single, add_input, exchange, err) &&
           (wire_check_native_ids(request, err) || error_blame(err, "input"));
}

static bool embeddings_respond(struct exchange *exchange, struct error *err)
{
    const struct query *query = exchange->query;
    struct buffer *reply = &exchange->reply;
    const char *model = query->service->model->name;

    buffer_puts(reply, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < query->count; i++) {
        json_write_separator(reply, i);
        buffer_printf(reply, "{\"object\":\"embedding\",\"index\":%zu,", i);
        wire_write_result(reply, query, &query->results[i]);
        buffer_puts(reply, "}");
    }
    buffer_puts(reply, "],\"model\":");
    json_write_string(reply, model, strlen(model));
    buffer_printf(reply, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu}}", query->tokens,
                  query->tokens);
    return buffer_check(reply, err);
}

const struct route openai_embeddings_route = {
    .fields = TAKES(INPUT) | TAKES(NATIVE_IDS) | TAKES(MODEL) | TAKES(ENCODING_FORMAT) |
              TAKES(DIMENSIONS) | TAKES(USER) | TAKES(RAW) | TAKES(CANONICAL) | TAKES(OVERFLOW) |
              TAKES(MAX_TOKENS),
    .prepare = embeddings_prepare,
    .respond = embeddings_respond,
};

static json_t *describe_model(const char *name)
{
    return json_pack("{s:o, s:s, s:i, s:s}", "id", json_lossy_string(name, strlen(name)), "object",
                     "model", "created", 0, "owned_by", "syzencoder");
}

static void models_serve(struct router *router, struct http_request *request)
{
    route_reply_json(request, json_pack("{s:s, s:[o]}", "object", "list", "data",
                                        describe_model(router->service->model->name)));
}

static void model_serve(struct router *router, struct http_request *request)
{
    const char *name = router->service->model->name, *asked = http_request_head(request)->name;
    struct error err;

    if (strcmp(asked, name) == 0) {
        route_reply_json(request, describe_model(name));
        return;
    }
    error_set(&err, ERROR_NOT_FOUND, "there is no model named %.200s, only %.200s", asked, name);
    http_fail(request, &err);
}

const struct route openai_models_route = {.serve = models_serve};
const struct route openai_model_route = {.serve = model_serve};
